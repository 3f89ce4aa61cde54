#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"

namespace pullback {

using internal::Apply;

Value Add(Operand x, Operand y) { return Apply("Add", {x, y}); }
Value Sub(Operand x, Operand y) { return Apply("Sub", {x, y}); }
Value ReverseSub(Operand x, Operand y) { return Apply("ReverseSub", {x, y}); }
Value Mul(Operand x, Operand y) { return Apply("Mul", {x, y}); }
Value MulOrZero(Operand x, Operand y) { return Apply("MulOrZero", {x, y}); }
Value Div(Operand x, Operand y) { return Apply("Div", {x, y}); }
Value ReverseDiv(Operand x, Operand y) { return Apply("ReverseDiv", {x, y}); }
Value FloorDiv(Operand x, Operand y) { return Apply("FloorDiv", {x, y}); }
Value Rem(Operand x, Operand y) { return Apply("Rem", {x, y}); }
Value Mod(Operand x, Operand y) { return Apply("Mod", {x, y}); }
Value Pow(Operand x, Operand y) { return Apply("Pow", {x, y}); }
Value Maximum(Operand x, Operand y) { return Apply("Maximum", {x, y}); }
Value Minimum(Operand x, Operand y) { return Apply("Minimum", {x, y}); }
Value Clip(Operand x, Operand low, Operand high) { return Apply("Clip", {x, low, high}); }
Value Neg(Operand x) { return Apply("Neg", {x}); }
Value Abs(Operand x) { return Apply("Abs", {x}); }
Value Sign(Operand x) { return Apply("Sign", {x}); }
Value Square(Operand x) { return Apply("Square", {x}); }
Value Reciprocal(Operand x) { return Apply("Reciprocal", {x}); }
Value OneMinus(Operand x) { return Apply("OneMinus", {x}); }

namespace internal {
namespace {

using enum Primitive;
using enum Domain;

Value Difference(const Call& /*call*/, const Values& t) {
  if (!t[1].ok()) return t[0];
  return t[0].ok() ? t[0] - t[1] : -t[1];
}

OpDef Product(std::string name, std::string summary, Primitive primitive) {
  return ElementwisePrimitive(
      std::move(name), std::move(summary), primitive, kNumbers,
      FromPartials({[](const Call& c) { return c[1]; }, [](const Call& c) { return c[0]; }}),
      [](const Call& c, Value g, int operand) { return MulOrZero(g, c[1 - operand]); });
}

// Each operand that equals the result gets an equal share of its derivative.
OpDef Extreme(std::string name, std::string summary, Primitive primitive) {
  const auto share = [](int operand) {
    return [operand](const Call& c) {
      return Where(c[0] == c[1], 0.5, Cast(c[operand] == c.result(), c[0].dtype()));
    };
  };
  return ElementwisePrimitive(std::move(name), std::move(summary), primitive, kArithmetic,
                              FromPartials({share(0), share(1)}));
}

// x / y rounded toward zero, taken from the exact remainder so that the two always agree.
Value WholeQuotient(Value x, Value y, Value remainder) {
  return IsFloat(x.dtype()) ? RoundEven((x - remainder) / y) : x / y;
}

// Whether rounding down differs from rounding toward zero.
Value RoundsFurther(Value remainder, Value y) {
  return (remainder != 0) & Xor(remainder < 0, y < 0);
}

Value FloorQuotient(Value x, Value y) {
  const Value remainder = Rem(x, y);
  const Value whole = WholeQuotient(x, y, remainder);
  const Value quotient = Where(RoundsFurther(remainder, y), whole - 1, whole);
  return IsFloat(x.dtype()) ? Where(y == 0, StopGradient(x / y), quotient) : quotient;
}

Value FloorRemainder(Value x, Value y) {
  const Value remainder = Rem(x, y);
  return Where(RoundsFurther(remainder, y), remainder + y, remainder);
}

Value Clamp(const Call& c) {
  const Value raised = Where(c[0] < c[1], c[1], c[0]);
  const Value clamped = Where(raised > c[2], c[2], raised);
  // A NaN bound loses every comparison, so it is passed on separately.
  const Value bounds = StopGradient(Maximum(c[1], c[2]));
  return Where(IsNan(bounds), bounds, clamped);
}

}  // namespace

void RegisterArithmetic(OpRegistry& ops) {
  ops.Add(ElementwisePrimitive(
      "Add", "x + y.", kAdd, kNumbers,
      [](const Call&, const Values& t) { return AddTerms(t[0], t[1]); },
      [](const Call&, Value g, int) { return g; }));
  ops.Add(ElementwisePrimitive(
      "Sub", "x − y.", kSub, kNumbers, Difference,
      [](const Call&, Value g, int operand) { return operand == 0 ? g : -g; }));
  ops.Add(ElementwisePrimitive("Neg", "−x.", kNeg, kNumbers, LinearJvp,
                               [](const Call&, Value g, int) { return -g; }));
  ops.Add(Product("Mul", "x·y.", kMul));
  ops.Add(Product("MulOrZero", "x·y, but 0 where either is 0.", kMulOrZero));
  ops.Add(ElementwisePrimitive("Div", "x / y, truncated for integers.", kDiv, kNumbers,
                               FromPartials({[](const Call& c) { return 1 / c[1]; },
                                             [](const Call& c) { return -c.result() / c[1]; }})));
  ops.Add(ElementwisePrimitive(
      "Rem", "The remainder of x / y with the sign of x.", kRem, kNumbers,
      FromPartials({[](const Call& c) { return ScalarLike(c[0], 1); },
                    [](const Call& c) { return -WholeQuotient(c[0], c[1], c.result()); }})));
  ops.Add(ElementwisePrimitive(
      "Pow", "x to the power y.", kPow, kNumbers,
      FromPartials(
          {[](const Call& c) { return MulOrZero(c[1], Pow(c[0], c[1] - 1)); },
           [](const Call& c) { return MulOrZero(c.result(), Log(Where(c[0] == 0, 1, c[0]))); }})));
  ops.Add(Extreme("Maximum", "The larger of x and y.", kMaximum));
  ops.Add(Extreme("Minimum", "The smaller of x and y.", kMinimum));
  ops.Add(ElementwisePrimitive("Abs", "The absolute value.", kAbs, kNumbers,
                               FromSlope([](Value x, Value) { return Sign(x); })));

  ops.Add(Binary("ReverseSub", "y − x.", [](Value x, Value y) { return y - x; }));
  ops.Add(Binary("ReverseDiv", "y / x.", [](Value x, Value y) { return y / x; }));
  ops.Add(Binary("FloorDiv", "x / y, rounded down.", FloorQuotient));
  ops.Add(Binary("Mod", "The remainder of x / y with the sign of y.", FloorRemainder));
  ops.Add({.name = "Clip", .summary = "x limited to [low, high].", .arity = 3, .expand = Clamp});
  ops.Add(Unary("Sign", "−1, 0 or 1.",
                [](Value x) { return Where(x > 0, 1, Where(x < 0, -1, StopGradient(x))); }));
  ops.Add(Unary(
      "Square", "x².", [](Value x) { return x * x; },
      FromSlope([](Value x, Value) { return x + x; })));
  ops.Add(Unary("Reciprocal", "1 / x.", [](Value x) { return 1 / x; }));
  ops.Add(Unary("OneMinus", "1 − x.", [](Value x) { return 1 - x; }));
}

}  // namespace internal
}  // namespace pullback
