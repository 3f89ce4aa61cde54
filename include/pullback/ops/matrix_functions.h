// Functions of square matrices in the last two axes; the other axes are a batch. The matrices need
// not be symmetric or diagonalizable, and derivatives are right at repeated eigenvalues.
#pragma once

#include "pullback/value.h"

namespace pullback {

Value MatrixExp(Operand a);

// The principal root and logarithm. A matrix with an eigenvalue that is 0, or real and negative,
// has none and gives NaN.
Value MatrixSqrt(Operand a);
Value MatrixLog(Operand a);

}  // namespace pullback
