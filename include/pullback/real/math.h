// The functions of <cmath> and <algorithm> for Real. Call them unqualified, as `sin(x)`.
#pragma once

#include <cmath>
#include <numbers>

#include "pullback/ops/distance.h"
#include "pullback/ops/math.h"
#include "pullback/ops/slice.h"
#include "pullback/real/scalar.h"

namespace pullback::tracing {

inline Real abs(Term x) { return Real(Abs(x)); }
inline Real fabs(Term x) { return Real(Abs(x)); }
inline Real sqrt(Term x) { return Real(Sqrt(x)); }
inline Real exp(Term x) { return Real(Exp(x)); }
inline Real expm1(Term x) { return Real(Expm1(x)); }
inline Real log(Term x) { return Real(Log(x)); }
inline Real log1p(Term x) { return Real(Log1p(x)); }

inline Real sin(Term x) { return Real(Sin(x)); }
inline Real cos(Term x) { return Real(Cos(x)); }
inline Real tan(Term x) { return Real(Tan(x)); }
inline Real asin(Term x) { return Real(Asin(x)); }
inline Real acos(Term x) { return Real(Acos(x)); }
inline Real atan(Term x) { return Real(Atan(x)); }
inline Real sinh(Term x) { return Real(Sinh(x)); }
inline Real cosh(Term x) { return Real(Cosh(x)); }
inline Real tanh(Term x) { return Real(Tanh(x)); }
inline Real asinh(Term x) { return Real(Asinh(x)); }
inline Real acosh(Term x) { return Real(Acosh(x)); }
inline Real atanh(Term x) { return Real(Atanh(x)); }

inline Real erf(Term x) { return Real(Erf(x)); }
inline Real erfc(Term x) { return Real(Erfc(x)); }
inline Real lgamma(Term x) { return Real(Lgamma(x)); }

inline Real floor(Term x) { return Real(Floor(x)); }
inline Real ceil(Term x) { return Real(Ceil(x)); }
inline Real trunc(Term x) { return Real(Trunc(x)); }
inline Real round(Term x) { return Real(Round(x)); }
inline Real rint(Term x) { return Real(RoundEven(x)); }
inline Real nearbyint(Term x) { return Real(RoundEven(x)); }

inline Real atan2(Term y, Term x) { return Real(Atan2(y, x)); }
inline Real pow(Term x, Term y) { return Real(Pow(x, y)); }
inline Real fmod(Term x, Term y) { return Real(Rem(x, y)); }

inline Real hypot(Term x, Term y, Term z) {
  if (x.is_literal() && y.is_literal() && z.is_literal()) {
    const auto number = [](const Term& t) { return std::get<double>(t.literal()); };
    return std::hypot(number(x), number(y), number(z));
  }
  return Real(Norm2({Stack({x, y, z}), x.where()}));
}
inline Real hypot(Term x, Term y) { return hypot(x, y, 0); }

inline Bool isnan(Term x) { return Bool(IsNan(x)); }
inline Bool isinf(Term x) { return Bool(IsInf(x)); }
inline Bool isfinite(Term x) { return Bool(IsFinite(x)); }
inline Bool signbit(Term x) { return x < 0 || 1 / x < 0; }

// These take Reals exactly, so that they win over the templates in std. NaN propagates, and a tie
// shares the gradient.
inline Real max(const Real& x, const Real& y) { return Real(Maximum(x.value(), y.value())); }
inline Real min(const Real& x, const Real& y) { return Real(Minimum(x.value(), y.value())); }
inline Real clamp(const Real& x, const Real& low, const Real& high) {
  return Real(Clip(x.value(), low.value(), high.value()));
}
inline Real fmax(const Real& x, const Real& y) {
  return Where(isnan(x), y, Where(isnan(y), x, max(x, y)));
}
inline Real fmin(const Real& x, const Real& y) {
  return Where(isnan(x), y, Where(isnan(y), x, min(x, y)));
}
inline Real fdim(Term x, Term y) { return Where(x <= y, 0, x - y); }

inline Real exp2(Term x) { return pow(2, x); }
inline Real log2(Term x) { return log(x) / std::numbers::ln2; }
inline Real log10(Term x) { return log(x) / std::numbers::ln10; }
inline Real cbrt(Term x) { return Where(x < 0, -pow(-x, 1.0 / 3), pow(x, 1.0 / 3)); }
inline Real tgamma(Term x) {
  return Where(x < 0 && fmod(floor(x), 2) != 0, -1, 1) * exp(lgamma(x));
}
inline Real copysign(Term x, Term y) { return Where(signbit(y), -abs(x), abs(x)); }
inline Real remainder(Term x, Term y) { return x - y * rint(x / y); }
inline Real fma(Term x, Term y, Term z) { return x * y + z; }

}  // namespace pullback::tracing
