#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

// A HostKernel on Eigen's sparse LU, in float64. The operands are the nonzeros, their rows and
// their columns, each [batch, nonzeros], and the right-hand sides [batch, n, k].
void SolveSparse(const Attributes& attributes, std::span<const TensorView> operands,
                 std::span<const MutableTensorView> results);

}  // namespace pullback::internal
