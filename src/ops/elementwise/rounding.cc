#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/activations.h"

namespace pullback {

using internal::Apply;

Value Floor(Operand x) { return Apply("Floor", {x}); }
Value Ceil(Operand x) { return Apply("Ceil", {x}); }
Value Trunc(Operand x) { return Apply("Trunc", {x}); }
Value Round(Operand x) { return Apply("Round", {x}); }
Value RoundEven(Operand x) { return Apply("RoundEven", {x}); }
Value SetRange(Operand x, double low, double high) {
  return Apply("SetRange", {x}, {{"low", low}, {"high", high}});
}
Value Cast(Operand x, DType dtype) { return Apply("Cast", {x}, {{"dtype", dtype}}); }

namespace internal {
namespace {

Value ExpandSetRange(const Call& call) {
  const Value x = call[0];
  const double low = call.attributes.Float("low");
  const double high = call.attributes.Float("high");
  Require(low <= high, "the range [", low, ", ", high, "] is empty");
  const Value outside = low == 0 && high == 1 ? Floor(Sigmoid(x)) : Floor(x * (high - low)) + low;
  return Where((x >= low) & (x <= high), x, outside);
}

}  // namespace

void RegisterRounding(OpRegistry& ops) {
  using enum Primitive;
  ops.Add(ElementwisePrimitive("Floor", "Rounds down.", kFloor, Domain::kFloats));
  ops.Add(ElementwisePrimitive("Ceil", "Rounds up.", kCeil, Domain::kFloats));
  ops.Add(ElementwisePrimitive("Trunc", "Rounds toward zero.", kTrunc, Domain::kFloats));
  ops.Add(ElementwisePrimitive("RoundEven", "Rounds, with halves to the even neighbour.",
                               kRoundEven, Domain::kFloats));
  ops.Add(Unary("Round", "Rounds, with halves away from zero.", [](Value x) {
    const Value whole = Trunc(x);
    return Where(Abs(x - whole) >= 0.5, whole + Sign(x), whole);
  }));
  ops.Add({.name = "SetRange",
           .summary = "x inside [low, high], and libnd4j's setrange formula outside it.",
           .attributes = {{"low", AttributeKind::kFloat}, {"high", AttributeKind::kFloat}},
           .expand = ExpandSetRange});
  ops.Add(
      {.name = "Cast",
       .summary = "Converts to another dtype. Integers saturate, and NaN becomes 0.",
       .attributes = {{"dtype", AttributeKind::kDType}},
       .traits = {Trait::kKeepsSign},
       .primitive = kCast,
       .infer = [](const Call& c) { return Type{c.attributes.Get<DType>("dtype"), c[0].shape()}; },
       .jvp = LinearJvp,
       .transpose = [](const Call& c, Value g, int) { return Cast(g, c[0].dtype()); },
       .batch = BatchElementwise});
}

}  // namespace internal
}  // namespace pullback
