// Host kernels on Eigen, over arrays [batch, rows, columns]. They work in float64 for either dtype.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

HostKernel CholeskyKernel();
// By the "triangle" attribute: "lower", "upper", or "none" for a general matrix.
HostKernel SolveKernel();
// The results are the determinant, its sign and the logarithm of its magnitude.
HostKernel DeterminantKernel();
HostKernel CofactorKernel();
// The derivative of the first operand's cofactors along the second, at any rank.
HostKernel CofactorSlopeKernel();
HostKernel SymmetricEigenKernel();

// Small matrices stay on the stack.
bool FactorizationAllocates(std::span<const Type> operands);

}  // namespace pullback::internal
