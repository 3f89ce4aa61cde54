#include "pullback/ops/math.h"

#include <cmath>
#include <numbers>

#include "ops/elementwise/series.h"
#include "ops/families.h"
#include "ops/provenance.h"
#include "ops/rules.h"

namespace pullback {

using internal::Apply;

Value Sqrt(Operand x) { return Apply("Sqrt", {x}); }
Value Rsqrt(Operand x) { return Apply("Rsqrt", {x}); }
Value Exp(Operand x) { return Apply("Exp", {x}); }
Value Expm1(Operand x) { return Apply("Expm1", {x}); }
Value Log(Operand x) { return Apply("Log", {x}); }
Value Log1p(Operand x) { return Apply("Log1p", {x}); }
Value Sin(Operand x) { return Apply("Sin", {x}); }
Value Sinc(Operand x) { return Apply("Sinc", {x}); }
Value Cos(Operand x) { return Apply("Cos", {x}); }
Value Tan(Operand x) { return Apply("Tan", {x}); }
Value Asin(Operand x) { return Apply("Asin", {x}); }
Value Acos(Operand x) { return Apply("Acos", {x}); }
Value Atan(Operand x) { return Apply("Atan", {x}); }
Value Atan2(Operand y, Operand x) { return Apply("Atan2", {y, x}); }
Value Sinh(Operand x) { return Apply("Sinh", {x}); }
Value Cosh(Operand x) { return Apply("Cosh", {x}); }
Value Tanh(Operand x) { return Apply("Tanh", {x}); }
Value Asinh(Operand x) { return Apply("Asinh", {x}); }
Value Acosh(Operand x) { return Apply("Acosh", {x}); }
Value Atanh(Operand x) { return Apply("Atanh", {x}); }
Value Erf(Operand x) { return Apply("Erf", {x}); }
Value Erfc(Operand x) { return Apply("Erfc", {x}); }
Value LogNormalCdf(Operand x) { return Apply("LogNormalCdf", {x}); }
Value Lgamma(Operand x) { return Apply("Lgamma", {x}); }
Value Digamma(Operand x) { return Apply("Digamma", {x}); }
Value Polygamma(Operand order, Operand x) { return Apply("Polygamma", {order, x}); }

namespace internal {
namespace {

OpDef Smooth(std::string name, std::string summary, Primitive primitive, Slope slope) {
  return ElementwisePrimitive(std::move(name), std::move(summary), primitive, Domain::kFloats,
                              FromSlope(std::move(slope)));
}

// 1 − x², without cancellation near ±1.
Value OneMinusSquare(Value x) { return (1 - x) * (1 + x); }

Value ErfSlope(Value x) { return 2 * std::numbers::inv_sqrtpi * Exp(-Square(x)); }

// along / (a² + b²), scaled so that the squares cannot overflow.
Value OverSquaredRadius(Value along, Value a, Value b) {
  const Value scale = StopGradient(Maximum(Abs(a), Abs(b)));
  return along / scale / (Square(a / scale) + Square(b / scale)) / scale;
}

// √(1 + x²), which is |x| to rounding long before the square overflows.
Value Hypotenuse(Value x) { return Where(Abs(x) > 1e9, Abs(x), Sqrt(1 + Square(x))); }

Value ExpandSinc(Value x) {
  RequireDomain(x, Domain::kFloats);
  const Value near = Square(x) < kStumpffReach;
  const Value far = Where(near, 1, x);
  return Where(near, StumpffSeries(1, Square(x)), Sin(far) / far);
}

Value ExpandLogNormalCdf(Value x) {
  RequireDomain(x, Domain::kFloats);
  const Value z = x * (1 / std::numbers::sqrt2);
  const Value near = Where(x > 0, Log1p(-0.5 * Erfc(z)), Log(0.5 * Erfc(-z)));
  // Before erfc underflows, the asymptotic series Σ (−1)ᵏ (2k − 1)!! / x²ᵏ is exact to rounding.
  const bool wide = x.dtype() == kFloat64;
  const Value step = 1 / Square(x);
  Value series = ScalarLike(x, 1);
  for (int k = wide ? 10 : 5; k >= 1; --k) series = 1 - (2 * k - 1) * step * series;
  const Value tail = -0.5 * x * x + Log(series / -x) - 0.5 * std::log(2 * std::numbers::pi);
  return Where(x < (wide ? -20 : -10), tail, near);
}

}  // namespace

void RegisterMath(OpRegistry& ops) {
  using enum Primitive;
  OpDef sqrt = ElementwisePrimitive(
      "Sqrt", "√x.", kSqrt, Domain::kFloats,
      FromPartials({[](const Call& c) { return SlopeOfRoot(c, 0.5 / c.result()); }}));
  sqrt.squared = [](const Call& c) { return IsSumOfSquares(c, c[0]) ? c[0] : Value(); };
  ops.Add(std::move(sqrt), {Trait::kMakesNoZeros});
  ops.Add(Unary(
              "Rsqrt", "1 / √x.", [](Value x) { return 1 / Sqrt(x); },
              FromSlope([](Value, Value y) { return -0.5 * y * y * y; })),
          {Trait::kMakesNoZeros});
  ops.Add(Smooth("Exp", "eˣ.", kExp, [](Value, Value y) { return y; }), {Trait::kMakesNoZeros});
  ops.Add(Smooth("Expm1", "eˣ − 1.", kExpm1, [](Value x, Value) { return Exp(x); }));
  ops.Add(Smooth("Log", "ln x.", kLog, [](Value x, Value) { return 1 / x; }));
  ops.Add(Smooth("Log1p", "ln(1 + x).", kLog1p, [](Value x, Value) { return 1 / (1 + x); }));

  ops.Add(Smooth("Sin", "sin x.", kSin, [](Value x, Value) { return Cos(x); }));
  ops.Add(Unary("Sinc", "sin(x) / x, and 1 at 0.", ExpandSinc));
  ops.Add(Smooth("Cos", "cos x.", kCos, [](Value x, Value) { return -Sin(x); }));
  ops.Add(Smooth("Tan", "tan x.", kTan, [](Value, Value y) { return 1 + Square(y); }));
  ops.Add(Smooth("Asin", "The inverse of sin.", kAsin,
                 [](Value x, Value) { return Rsqrt(OneMinusSquare(x)); }));
  ops.Add(Smooth("Acos", "The inverse of cos.", kAcos,
                 [](Value x, Value) { return -Rsqrt(OneMinusSquare(x)); }));
  ops.Add(Smooth("Atan", "The inverse of tan.", kAtan,
                 [](Value x, Value) { return 1 / (1 + Square(x)); }));
  ops.Add(ElementwisePrimitive(
      "Atan2", "For operands y and x, the angle of the point (x, y).", kAtan2, Domain::kFloats,
      FromPartials({[](const Call& c) { return OverSquaredRadius(c[1], c[0], c[1]); },
                    [](const Call& c) { return OverSquaredRadius(-c[0], c[0], c[1]); }})));

  ops.Add(Smooth("Sinh", "sinh x.", kSinh, [](Value x, Value) { return Cosh(x); }));
  ops.Add(Smooth("Cosh", "cosh x.", kCosh, [](Value x, Value) { return Sinh(x); }));
  ops.Add(Smooth("Tanh", "tanh x.", kTanh, [](Value, Value y) { return 1 - Square(y); }));
  ops.Add(Smooth("Asinh", "The inverse of sinh.", kAsinh,
                 [](Value x, Value) { return 1 / Hypotenuse(x); }));
  ops.Add(Smooth("Acosh", "The inverse of cosh.", kAcosh,
                 [](Value x, Value) { return Rsqrt(x - 1) * Rsqrt(x + 1); }));
  ops.Add(Smooth("Atanh", "The inverse of tanh.", kAtanh,
                 [](Value x, Value) { return 1 / OneMinusSquare(x); }));

  ops.Add(Smooth("Erf", "The error function.", kErf, [](Value x, Value) { return ErfSlope(x); }));
  ops.Add(Smooth("Erfc", "1 − erf x.", kErfc, [](Value x, Value) { return -ErfSlope(x); }));
  ops.Add(Unary("LogNormalCdf", "ln Φ(x), for the standard normal distribution function Φ.",
                ExpandLogNormalCdf));
  ops.Add(Smooth("Lgamma", "The logarithm of the magnitude of Γ(x).", kLgamma,
                 [](Value x, Value) { return Digamma(x); }));
  ops.Add(Unary("Digamma", "The derivative of Lgamma.", [](Value x) { return Polygamma(0, x); }));
  ops.Add(ElementwisePrimitive(
      "Polygamma", "For operands n and x, derivative n of Digamma at x.", kPolygamma,
      Domain::kFloats,
      FromPartials({nullptr, [](const Call& c) { return Polygamma(c[0] + 1, c[1]); }})));
}

}  // namespace internal
}  // namespace pullback
