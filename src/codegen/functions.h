// The elementary functions that most programs spend their time in, written out as arithmetic. They
// then need no call, run in every lane, and share their common parts, as a sine and a cosine do.
#pragma once

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// Σ c[k]·xᵏ by Estrin's scheme, whose steps do not all wait for each other.
Expr Polynomial(Expr x, const std::vector<double>& coefficients);

bool IsWrittenOut(Primitive primitive);
// Pow is too for such an exponent, and Polygamma for the order 0.
bool IsPlainExponent(Expr exponent);
Expr WriteOut(Primitive primitive, Expr a, Expr b = {});

}  // namespace pullback::internal::codegen
