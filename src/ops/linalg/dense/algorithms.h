// Each of these is an Algorithm. They recur on halves or go by panels, so that most of a large
// one's work is in products.
#pragma once

#include "ops/linalg/dense/kernel.h"

namespace pullback::internal::dense {

bool Cholesky(const Job& job);
// The cotangent of the lower triangle, from the factor and its cotangent.
bool CholeskyPullback(const Job& job);

// By the "triangle" attribute: "lower", "upper", or "none" for a general matrix.
bool Solve(const Job& job);
// The results are the determinant, its sign and the logarithm of its magnitude.
bool Determinant(const Job& job);
// The two triangles of an elimination in one matrix, and the row that each step swapped in.
bool Eliminate(const Job& job);
// These begin with those two results. The solve is for the matrix or, by an attribute,
// "transposed".
bool SolveEliminated(const Job& job);
bool DeterminantOfEliminated(const Job& job);

bool Cofactors(const Job& job);
// The derivative of the first operand's cofactors along the second, at any rank.
bool CofactorSlope(const Job& job);

bool Qr(const Job& job);
bool SymmetricEigen(const Job& job);
bool Svd(const Job& job);

// By the "function" attribute: "exp", "sqrt" or "log". With a second operand, the result is the
// derivative along that.
bool MatrixFunction(const Job& job);

}  // namespace pullback::internal::dense
