// Factorizations of square matrices in the last two axes; the other axes are a batch. A matrix that
// cannot be factorized gives NaN, and leaves the rest of its batch alone.
#pragma once

#include "pullback/value.h"

namespace pullback {

// The lower triangular L with L·Lᵀ = a. It reads the lower triangle of a.
Value Cholesky(Operand a);

// The x with a·x = b, where b is one vector or has matrices whose batch axes broadcast against a's.
Value Solve(Operand a, Operand b);

struct TriangularSolveOptions {
  bool lower = true;  // Which triangle of a is read.
};
Value TriangularSolve(Operand a, Operand b, const TriangularSolveOptions& options = {});

Value Inverse(Operand a);
// Its gradient is right for a singular matrix too.
Value Determinant(Operand a);

struct SignedLog {
  Value sign;  // −1, 0 or 1.
  Value log;   // Of the magnitude.
};
SignedLog LogDeterminant(Operand a);

struct Eigensystem {
  Value values;   // Ascending.
  Value vectors;  // As columns, each with its largest element positive.
};
// For symmetric matrices. It reads the lower triangle of a.
Eigensystem SymmetricEigen(Operand a);

}  // namespace pullback
