// The special functions of statistics. They are elementwise, operands broadcast, and an argument
// outside the domain gives NaN.
#pragma once

#include "pullback/value.h"

namespace pullback {

// The inverse of Erf, on [−1, 1].
Value Erfinv(Operand y);
// The standard normal distribution function Φ, and its inverse on [0, 1].
Value NormalCdf(Operand x);
Value NormalQuantile(Operand p);

// ln |B(a, b)|, without the cancellation of three Lgammas at large arguments.
Value Lbeta(Operand a, Operand b);

// The modified Bessel functions of the first kind, and the same times exp(−|x|).
Value BesselI0(Operand x);
Value BesselI1(Operand x);
Value BesselI0e(Operand x);
Value BesselI1e(Operand x);

// Below, the parameters a and b lie in [1e-100, 1e10].

// The regularised incomplete gamma function P(a, x), for x ≥ 0, and 1 − P, which stays
// accurate where it is small.
Value Gammainc(Operand a, Operand x);
Value Gammaincc(Operand a, Operand x);
// The x with Gammainc(a, x) = p.
Value GammaincInv(Operand a, Operand p);

// The regularised incomplete beta function Iₓ(a, b), for x in [0, 1], and 1 − Iₓ.
Value Betainc(Operand a, Operand b, Operand x);
Value Betaincc(Operand a, Operand b, Operand x);

}  // namespace pullback
