// Elementary and special functions of floats, with IEEE results for NaN, infinities, zeros and
// arguments outside their domain.
#pragma once

#include "pullback/value.h"

namespace pullback {

Value Sqrt(Operand x);
// 1 / √x.
Value Rsqrt(Operand x);
Value Exp(Operand x);
// eˣ − 1, accurate near 0.
Value Expm1(Operand x);
Value Log(Operand x);
// ln(1 + x), accurate near 0.
Value Log1p(Operand x);

Value Sin(Operand x);
// sin(x) / x, which is 1 at 0, with accurate derivatives there. NumPy's sinc is this of πx.
Value Sinc(Operand x);
Value Cos(Operand x);
Value Tan(Operand x);
Value Asin(Operand x);
Value Acos(Operand x);
Value Atan(Operand x);
// The angle of the point (x, y).
Value Atan2(Operand y, Operand x);
Value Sinh(Operand x);
Value Cosh(Operand x);
Value Tanh(Operand x);
Value Asinh(Operand x);
Value Acosh(Operand x);
Value Atanh(Operand x);

Value Erf(Operand x);
Value Erfc(Operand x);
// The logarithm of the standard normal distribution function, finite far into the lower tail.
Value LogNormalCdf(Operand x);
// ln |Γ(x)|.
Value Lgamma(Operand x);
Value Digamma(Operand x);
// The derivative of the digamma function of the given order, a whole number from 0 to 100.
Value Polygamma(Operand order, Operand x);

}  // namespace pullback
