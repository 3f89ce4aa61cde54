// The factorizations of small matrices as arithmetic on their rows and elements, which fuses with
// the work around it. Each is an OpDef::expand_small.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

inline constexpr int64_t kLongestSmallSide = 8;
bool IsSmall(const Call& call);

// Whether a batch is another with each matrix transposed, as that of a solve's gradient is.
bool IsMatrixTranspose(Value matrices);

Values SmallCholesky(const Call& call);
Values SmallSolve(const Call& call);
Values SmallCofactors(const Call& call);
Values SmallDeterminant(const Call& call);

}  // namespace pullback::internal
