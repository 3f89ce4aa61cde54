#include <cmath>

#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/provenance.h"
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

// The zeros of the other factor are a mask if it is held, or if it is the first of a MulOrZero. The
// second's are not, or the slope of √x·√x at 0 would be hidden twice.
Value TimesOtherFactor(const Call& call, Value derivative, int operand) {
  const Value factor = call[1 - operand];
  const bool masks = (operand == 1 && call.op.primitive == kMulOrZero) ||
                     (IsMask(call, factor) && !std::isnormal(LiteralOf(factor).value_or(0)));
  return masks ? MulOrZero(factor, derivative) : derivative * factor;
}

OpDef Product(std::string name, std::string summary, Primitive primitive) {
  const auto jvp = [](const Call& c, const Values& t) {
    const auto term = [&](int i) { return t[i].ok() ? TimesOtherFactor(c, t[i], i) : Value(); };
    const Value first = term(0);
    return AddTerms(first, term(1));
  };
  return ElementwisePrimitive(std::move(name), std::move(summary), primitive, kNumbers, jvp,
                              TimesOtherFactor);
}

// The operands that the result comes from, as a NaN does, share its derivative equally.
Value ShareAmongExtremes(const Call& c, const Values& t) {
  const Value share = Where(c[0] == c[1], ScalarLike(c[0], 0.5), 1);
  Value sum;
  for (size_t i = 0; i < 2; ++i) {
    if (!t[i].ok()) continue;
    sum = AddTerms(sum, Hide(t[i] * share, (c[i] == c.result()) | IsNan(c[i]), Hiding::kFlat));
  }
  return sum;
}

Value SlopeOfPower(const Call& c) {
  const Value slope = MulOrZero(c[1], Pow(c[0], c[1] - 1));
  return LiteralOf(c[1]) == 0.5 ? SlopeOfRoot(c, slope) : slope;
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
  const Value floored = Where(RoundsFurther(remainder, y), remainder + y, remainder);
  if (!IsFloat(x.dtype())) return floored;
  // Adding 0 makes −0 positive, and subtracting from 0 does too.
  return Where(y < 0, -(0 - floored), floored + 0);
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
              [](const Call&, Value g, int) { return g; }),
          {Trait::kMakesNoZeros, Trait::kKeepsSign});
  ops.Add(ElementwisePrimitive(
      "Sub", "x − y.", kSub, kNumbers, Difference,
      [](const Call&, Value g, int operand) { return operand == 0 ? g : -g; }));
  ops.Add(ElementwisePrimitive("Neg", "−x.", kNeg, kNumbers, LinearJvp,
                               [](const Call&, Value g, int) { return -g; }),
          {Trait::kMakesNoZeros});
  ops.Add(Product("Mul", "x·y.", kMul), {Trait::kMakesNoZeros, Trait::kProduct});
  ops.Add(Product("MulOrZero", "x·y, but 0 where either is 0.", kMulOrZero), {Trait::kProduct});
  ops.Add(ElementwisePrimitive("Div", "x / y, truncated for integers.", kDiv, kNumbers,
                               FromPartials({[](const Call& c) { return 1 / c[1]; },
                                             [](const Call& c) { return -c.result() / c[1]; }})),
          {Trait::kMakesNoZeros, Trait::kScalesFirst});
  ops.Add(ElementwisePrimitive(
      "Rem", "The remainder of x / y with the sign of x.", kRem, kNumbers,
      FromPartials({[](const Call& c) { return ScalarLike(c[0], 1); },
                    [](const Call& c) { return -WholeQuotient(c[0], c[1], c.result()); }})));
  ops.Add(ElementwisePrimitive("Pow", "x to the power y.", kPow, kNumbers,
                               FromPartials({SlopeOfPower, [](const Call& c) {
                                               return MulOrZero(c.result(), Log(c[0]));
                                             }})));
  ops.Add(ElementwisePrimitive("Maximum", "The larger of x and y.", kMaximum, kArithmetic,
                               ShareAmongExtremes),
          {Trait::kKeepsSign});
  ops.Add(ElementwisePrimitive("Minimum", "The smaller of x and y.", kMinimum, kArithmetic,
                               ShareAmongExtremes),
          {Trait::kKeepsSign});
  OpDef abs = ElementwisePrimitive("Abs", "The absolute value.", kAbs, kNumbers,
                                   FromSlope([](Value x, Value) { return Sign(x); }));
  abs.squared = [](const Call& c) { return Square(c[0]); };
  ops.Add(std::move(abs));

  ops.Add(Binary("ReverseSub", "y − x.", [](Value x, Value y) { return y - x; }));
  ops.Add(Binary("ReverseDiv", "y / x.", [](Value x, Value y) { return y / x; }));
  ops.Add(Binary("FloorDiv", "x / y, rounded down.", FloorQuotient));
  ops.Add(Binary("Mod", "The remainder of x / y with the sign of y.", FloorRemainder));
  ops.Add({.name = "Clip", .summary = "x limited to [low, high].", .arity = 3, .expand = Clamp});
  ops.Add(Unary("Sign", "−1, 0 or 1.",
                [](Value x) { return Where(x > 0, 1, Where(x < 0, -1, StopGradient(x))); }));
  ops.Add(Unary(
              "Square", "x².", [](Value x) { return x * x; },
              FromSlope([](Value x, Value) { return x + x; })),
          {Trait::kSquares});
  ops.Add(Unary("Reciprocal", "1 / x.", [](Value x) { return 1 / x; }));
  ops.Add(Unary("OneMinus", "1 − x.", [](Value x) { return 1 - x; }));
}

}  // namespace internal
}  // namespace pullback
