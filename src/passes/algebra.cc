#include "passes/algebra.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/array/reduction.h"
#include "ops/hopes.h"
#include "ops/provenance.h"

namespace pullback::internal {
namespace {

using enum Primitive;

// NaN unless the value is a constant of one element.
double ScalarOf(Value value) {
  const Tensor* constant = ConstantOf(value);
  return constant == nullptr ? std::numeric_limits<double>::quiet_NaN() : constant->item();
}

// Dividing by it is exactly multiplying by its reciprocal, in either float dtype.
bool IsModestPowerOfTwo(double x) {
  int exponent = 0;
  return std::abs(std::frexp(x, &exponent)) == 0.5 && std::abs(exponent) < 100;
}

// A negation moves outward, to be absorbed by a sum, a constant or a second negation.
Value NegateProduct(Emitter& e, Primitive primitive, Value negated, Value other) {
  const char* op = primitive == kMul ? "Mul" : "MulOrZero";
  if (ElementCount(other.shape()).size() < ElementCount(negated.shape()).size()) {
    return e.Emit(op, {OperandOf(negated), e.Emit("Neg", {other})});
  }
  return other.shape() == negated.shape() ? e.Emit("Neg", {e.Emit(op, {OperandOf(negated), other})})
                                          : Value();
}

Value SimplifyProduct(Emitter& e, Primitive primitive, Value x, Value y) {
  if (std::isnan(ScalarOf(y))) std::swap(x, y);
  const double factor = ScalarOf(y);
  if (factor == 1) return x;
  if (factor == -1) return e.Emit("Neg", {x});
  if (primitive == kMulOrZero && std::isfinite(factor)) {
    return factor == 0 ? y : e.Emit("Mul", {x, y});
  }
  if (Is(x, kNeg)) return NegateProduct(e, primitive, x, y);
  return Is(y, kNeg) ? NegateProduct(e, primitive, y, x) : Value();
}

Value SimplifyQuotient(Emitter& e, Value x, Value y) {
  const double divisor = ScalarOf(y);
  if (divisor == 1) return x;
  if (!IsFloat(x.dtype()) || !IsModestPowerOfTwo(divisor)) return {};
  return e.Emit("Mul", {x, e.Scalar(1 / divisor, x.dtype())});
}

Value SimplifySum(Emitter& e, Value x, Value y) {
  if (Is(y, kNeg)) return e.Emit("Sub", {x, OperandOf(y)});
  return Is(x, kNeg) ? e.Emit("Sub", {y, OperandOf(x)}) : Value();
}

Value SimplifyDifference(Emitter& e, Value x, Value y) {
  if (ScalarOf(y) == 0 && !std::signbit(ScalarOf(y))) return x;
  return Is(y, kNeg) ? e.Emit("Add", {x, OperandOf(y)}) : Value();
}

Value SimplifyPower(Emitter& e, Value x, Value y) {
  if (ScalarOf(y) == 1) return x;
  if (ScalarOf(y) == 2) return e.Emit("Mul", {x, x});
  return ScalarOf(y) == 3 ? e.Emit("Mul", {e.Emit("Mul", {x, x}), x}) : Value();
}

// The x of Not(x), or an empty value.
Value Negated(Value condition) {
  const bool negates = Is(condition, kNotEqual) && OperandOf(condition).dtype() == kBool &&
                       ScalarOf(OperandOf(condition, 1)) == 1;
  return negates ? OperandOf(condition) : Value();
}

Value SimplifyChoice(Emitter& e, Value condition, Value x, Value y, const Attributes& attributes) {
  if (ScalarOf(condition) == 1 || x.id() == y.id()) return x;
  if (ScalarOf(condition) == 0) return y;
  if (HopeOf(attributes) == Hope::kHolds) return {};
  if (const Value opposite = Negated(condition); opposite.ok()) {
    return e.Emit("Where", {opposite, y, x}, attributes);
  }
  // What has been chosen by the same condition already, perhaps before a product, need not be.
  const auto chosen = [&](Value v) { return Is(v, kWhere) && OperandOf(v).id() == condition.id(); };
  const auto both_hope = [&](Value earlier) {
    return NodeOf(earlier).attributes == attributes ? attributes : Attributes();
  };
  if (chosen(x)) return e.Emit("Where", {condition, OperandOf(x, 1), y}, both_hope(x));
  if (!Is(x, kMul) || !chosen(OperandOf(x))) return {};
  return e.Emit("Where",
                {condition, e.Emit("Mul", {OperandOf(OperandOf(x), 1), OperandOf(x, 1)}), y},
                both_hope(OperandOf(x)));
}

// Masks become numbers to be moved or summed, and then masks again.
Value SimplifyInequality(Value x, Value y) {
  const bool from_bools = Is(x, kWhere) && ScalarOf(OperandOf(x, 1)) == 1 &&
                          ScalarOf(OperandOf(x, 2)) == 0 && ScalarOf(y) == 0;
  if (from_bools) return OperandOf(x);
  return ScalarOf(y) == 1 && x.dtype() == kBool ? Negated(x) : Value();
}

// `absorbing` is the bool that decides the result alone.
Value SimplifyLogic(Value x, Value y, double absorbing) {
  if (x.dtype() != kBool) return {};
  if (std::isnan(ScalarOf(y))) std::swap(x, y);
  if (ScalarOf(y) == absorbing) return y;
  return ScalarOf(y) == 1 - absorbing || x.id() == y.id() ? x : Value();
}

// A choice between 1 and 0 can share one instruction with the comparison before it.
Value SimplifyCast(Emitter& e, Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype() != kBool || dtype > kBool) return {};
  return e.Emit("Where", {x, e.Scalar(1, dtype), e.Scalar(0, dtype)});
}

// The result may need broadcasting to the full shape.
Value SimplifyElementwise(Emitter& e, const OpDef& op, const Values& x,
                          const Attributes& attributes) {
  if (op.primitive == kCheck) return ScalarOf(x[1]) == 1 ? x[0] : Value();
  if (std::ranges::any_of(x, [](Value v) { return Is(v, kBroadcast); })) {
    Values compact;  // Repeats need computing only once.
    for (const Value v : x) compact.push_back(Is(v, kBroadcast) ? OperandOf(v) : v);
    return e.Emit(op, compact, attributes)[0];
  }
  switch (op.primitive) {
    case kNeg: return Is(x[0], kNeg) ? OperandOf(x[0]) : Value();
    case kAbs: return Is(x[0], kNeg) ? e.Emit("Abs", {OperandOf(x[0])}) : Value();
    case kAdd: return SimplifySum(e, x[0], x[1]);
    case kSub: return SimplifyDifference(e, x[0], x[1]);
    case kMul:
    case kMulOrZero: return SimplifyProduct(e, op.primitive, x[0], x[1]);
    case kDiv: return SimplifyQuotient(e, x[0], x[1]);
    case kPow: return SimplifyPower(e, x[0], x[1]);
    case kWhere: return SimplifyChoice(e, x[0], x[1], x[2], attributes);
    case kNotEqual: return SimplifyInequality(x[0], x[1]);
    case kMaximum: return SimplifyLogic(x[0], x[1], 1);
    case kMinimum: return SimplifyLogic(x[0], x[1], 0);
    case kCast: return SimplifyCast(e, x[0], attributes.Get<DType>("dtype"));
    default: return {};
  }
}

// The one element that a value repeats, or an empty value.
Value RepeatedElement(Value x) {
  if (Is(x, kBroadcast)) x = OperandOf(x);
  return ElementCount(x.shape()) == 1 ? x : Value();
}

Value Repeat(Emitter& e, Value element, const Shape& shape) {
  return e.Emit("Broadcast", {e.Emit("Reshape", {element}, {{"shape", Shape()}})},
                {{"shape", shape}});
}

Value SimplifyTransposition(Emitter& e, Value x, const Attributes& attributes) {
  Ints permutation = PermutationOf(attributes, x.shape());
  if (std::ranges::is_sorted(permutation)) return x;
  if (!Is(x, kTranspose)) return {};
  const Ints earlier = PermutationOf(NodeOf(x).attributes, x.shape());
  for (int64_t& axis : permutation) axis = earlier[axis];
  return e.Emit("Transpose", {OperandOf(x)}, {{"permutation", permutation}});
}

Value SimplifyView(Emitter& e, const Call& call) {
  const Value x = call[0];
  const Primitive primitive = call.op.primitive;
  const Shape shape = call.op.infer(call)[0].shape;
  if (primitive == kReshape || primitive == kBroadcast) {
    if (x.shape() == shape) return x;
    if (Is(x, primitive)) return e.Emit(call.op.name, {OperandOf(x)}, {{"shape", shape}});
  }
  if (primitive != kBroadcast && Is(x, kBroadcast) && RepeatedElement(x).ok()) {
    return Repeat(e, RepeatedElement(x), shape);
  }
  return primitive == kTranspose ? SimplifyTransposition(e, x, call.attributes) : Value();
}

Value SimplifyConcat(Emitter& e, const Call& call) {
  Values filled(call.operands.begin(), call.operands.end());
  std::erase_if(filled, [&](Value part) { return part.dim(AxisOf(call, part)) == 0; });
  if (!filled.empty() && filled.size() < call.size()) {
    return e.Emit(call.op, filled, call.attributes)[0];
  }
  if (call.size() == 1) return call[0];
  const Value element = RepeatedElement(call[0]);
  const auto repeats_it = [&](Value part) { return RepeatedElement(part).id() == element.id(); };
  if (!element.ok() || !std::ranges::all_of(call.operands, repeats_it)) return {};
  return Repeat(e, element, call.op.infer(call)[0].shape);
}

Value SimplifyReduction(Emitter& e, Primitive primitive, Value x, const Attributes& attributes) {
  if (primitive == kSum && Is(x, kNeg)) {
    return e.Emit("Neg", {e.Emit("Sum", {OperandOf(x)}, attributes)});
  }
  const Reduction reduction(x.shape(), attributes);
  if ((primitive == kMax || primitive == kMin) && reduction.Count() != 0 && Is(x, kBroadcast) &&
      RepeatedElement(x).ok()) {
    return Repeat(e, RepeatedElement(x), reduction.ResultShape());
  }
  return reduction.Count() == 1 ? e.Emit("Reshape", {x}, {{"shape", reduction.ResultShape()}})
                                : Value();
}

// Windows that tile their axis only need joining.
Value SimplifyOverlapAdd(Emitter& e, const Call& call) {
  const int64_t axis = AxisOf(call, call[0]);
  const Shape shape = call.op.infer(call)[0].shape;
  const Dim& size = call[0].shape()[axis + 1];
  const bool tiles = size == call.attributes.Int("step") && call.attributes.Int("dilation") == 1 &&
                     shape[axis] == call[0].shape()[axis] * size;
  return tiles ? e.Emit("Reshape", {call[0]}, {{"shape", shape}}) : Value();
}

// A scatter adds in the order of its indices, and a long run of that in float32 loses its accuracy.
Value WidenLongScatter(Emitter& e, const OpDef& op, const Values& x, const Attributes& attributes) {
  // The more picks there are for each row, the longer a run may be and the less widening costs.
  const int64_t picks = x[0].shape()[1].size();
  const int64_t rows = attributes.Get<Dim>("count").size();
  const int64_t most_narrow = picks >= 16 * rows ? 256 : (picks > rows ? 4096 : 65'535);
  if (x[0].dtype() != kFloat32 || picks <= most_narrow) return {};
  const Values wide = e.Emit(op, {e.Emit("Cast", {x[0]}, {{"dtype", kFloat64}}), x[1]}, attributes);
  return e.Emit("Cast", wide, {{"dtype", kFloat32}});
}

// 16-bit floats are widened as late as can be: only the rows that a gather picks, and right before
// a product, which can then do it itself.
bool WidensLater(Primitive primitive, Value x) {
  const bool picks = primitive == kTranspose || primitive == kReshape || primitive == kNarrow ||
                     primitive == kGatherRows;
  return picks && Is(x, kCast) && x.dtype() == kFloat32 && IsHalfWidth(OperandOf(x).dtype());
}

}  // namespace

Value ApplyIdentities(Emitter& e, const OpDef& op, const Values& operands,
                      const Attributes& attributes) {
  if (operands.empty()) return {};
  const Value x = operands[0];
  const Call call = {*x.builder(), op, operands, attributes};
  if (IsElementwise(op.primitive)) {
    const Value simpler = SimplifyElementwise(e, op, operands, attributes);
    if (!simpler.ok()) return {};
    const Shape shape = BroadcastOperandShapes(call);
    return simpler.shape() == shape ? simpler : e.Emit("Broadcast", {simpler}, {{"shape", shape}});
  }
  if (WidensLater(op.primitive, x)) {
    Values narrow = operands;
    narrow[0] = OperandOf(x);
    return e.Emit("Cast", e.Emit(op, narrow, attributes), {{"dtype", kFloat32}});
  }
  if (IsView(op.primitive)) return SimplifyView(e, call);
  if (IsReduction(op.primitive)) return SimplifyReduction(e, op.primitive, x, attributes);
  if (op.primitive == kBatchMatMul && x.shape().back() == 1) return e.Emit("Mul", operands);
  if (op.primitive == kScatterAddRows) return WidenLongScatter(e, op, operands, attributes);
  if (op.primitive == kOverlapAdd) return SimplifyOverlapAdd(e, call);
  if (op.primitive == kConcat) return SimplifyConcat(e, call);
  return {};
}

}  // namespace pullback::internal
