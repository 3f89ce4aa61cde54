#include "io/onnx/static_values.h"

#include <cmath>
#include <numeric>

#include "base/visit_dtype.h"
#include "ops/array/reduction.h"
#include "ops/array/view_map.h"
#include "reference/evaluate_node.h"

namespace pullback::internal {
namespace {

constexpr int64_t kMostElements = 1 << 12;

bool IsSmall(const Type& type) {
  return IsKnown(type.shape) && ElementCount(type.shape).size() <= kMostElements;
}

// Where each element of `shape` lies in a dense array of the shape `from`, which broadcasts to it.
Tensor PositionsIn(const Extents& from, const Extents& shape, int64_t first = 0) {
  std::vector<int64_t> positions(ElementCount(from));
  std::iota(positions.begin(), positions.end(), first);
  return Tensor(
      TensorView(positions.data(), shape, BroadcastMap(IndexMap::Dense(from), shape).strides));
}

// A condition is a dimension that is 1 where it holds, and 0 elsewhere.
Dim IsPositive(const Dim& a) { return MinDim(MaxDim(a, 0), 1); }
Dim IsNonzero(const Dim& a) { return IsPositive(MaxDim(a, 0 - a)); }

std::optional<Dim> ApplyToDims(Primitive primitive, const Shape& x) {
  using enum Primitive;
  switch (primitive) {
    case kAdd: return x[0] + x[1];
    case kSub: return x[0] - x[1];
    case kMul: return x[0] * x[1];
    case kNeg: return 0 - x[0];
    case kAbs: return MaxDim(x[0], 0 - x[0]);
    case kMinimum: return MinDim(x[0], x[1]);
    case kMaximum: return MaxDim(x[0], x[1]);
    case kLess: return IsPositive(x[1] - x[0]);
    case kLessEqual: return IsPositive(x[1] - x[0] + 1);
    case kEqual: return AreEqual(x[0], x[1]);
    case kNotEqual: return 1 - AreEqual(x[0], x[1]);
    case kWhere: return x[0] * x[1] + (1 - x[0]) * x[2];
    case kCheck:
    case kCast: return x[0];
    case kDiv:
    case kRem: break;
    default: return std::nullopt;
  }
  // Division of dimensions rounds down, and that of integers toward zero.
  const Dim quotient = x[0] / x[1];
  const Dim remainder = x[0] - quotient * x[1];
  const Dim is_inexact_and_negative =
      MinDim(MaxDim(0 - x[0] * x[1], 0), MinDim(remainder * remainder, 1));
  const Dim truncated = MinDim(x[0] * x[1], 0) == 0 ? quotient : quotient + is_inexact_and_negative;
  return primitive == kDiv ? truncated : x[0] - truncated * x[1];
}

std::optional<RealDim> Chosen(const Dim& condition, const RealDim& a, const RealDim& b) {
  if (condition.is_known()) return condition == 1 ? a : b;
  for (const RealDim& x : {a, b}) {
    if (!x.AsWhole() && !std::isfinite(x.AsNumber().value_or(NAN))) return std::nullopt;
  }
  return RealDim(condition) * a + RealDim(1 - condition) * b;
}

// Conditions and whole results are reals too.
std::optional<RealDim> ApplyToReals(Primitive primitive, const std::vector<RealDim>& x) {
  using enum Primitive;
  const RealDim zero(0.0);
  const auto less = [](const RealDim& a, const RealDim& b) { return IsPositive((b - a).Ceil()); };
  switch (primitive) {
    case kAdd: return x[0] + x[1];
    case kSub: return x[0] - x[1];
    case kMul: return x[0] * x[1];
    case kDiv: return x[0] / x[1];
    case kRem: return x[0] - RealDim((x[0] / x[1]).Trunc()) * x[1];
    case kPow: return x[0].Pow(x[1]);
    case kSqrt: return x[0].Pow(RealDim(0.5));
    case kNeg: return zero - x[0];
    case kAbs: return x[0].Max(zero - x[0]);
    case kMinimum: return x[0].Min(x[1]);
    case kMaximum: return x[0].Max(x[1]);
    case kFloor: return RealDim(x[0].Floor());
    case kCeil: return RealDim(x[0].Ceil());
    case kTrunc: return RealDim(x[0].Trunc());
    case kRoundEven: return RealDim(x[0].RoundEven());
    case kLess: return RealDim(less(x[0], x[1]));
    case kLessEqual: return RealDim(1 - less(x[1], x[0]));
    case kEqual: return RealDim(1 - less(x[0], x[1]) - less(x[1], x[0]));
    case kNotEqual: return RealDim(less(x[0], x[1]) + less(x[1], x[0]));
    case kWhere: return Chosen(x[0].Floor(), x[1], x[2]);
    case kCheck:
    case kCast: return x[0];
    default: return std::nullopt;
  }
}

struct StaticOperand {
  // The elements of floats stand for their bits.
  Shape Elements(bool as_reals) const {
    if (!as_reals) return value.ToDims();
    Shape bits;
    for (const RealDim& real : value.ToReals()) bits.push_back(real.bits());
    return bits;
  }

  const StaticValue& value;
  Extents shape;
  bool is_float;
};

std::optional<Dim> OneElement(const Node& node, bool on_reals, Shape x) {
  constexpr size_t kLongestText = 1 << 16;  // Each step can double it.
  for (const Dim& dim : x) {
    if (!dim.is_known() && dim.ToString().size() > kLongestText) return std::nullopt;
  }
  const DType dtype = node.types[0].dtype;
  Primitive primitive = node.op->primitive;
  if (primitive == Primitive::kCast && dtype == kBool) {
    primitive = Primitive::kNotEqual;
    x.emplace_back(0);
  }
  if (!on_reals) return ApplyToDims(primitive, x);
  std::vector<RealDim> reals;
  for (const Dim& bits : x) reals.push_back(RealDim::FromBits(bits));
  const std::optional<RealDim> result = ApplyToReals(primitive, reals);
  if (!result || (!IsArithmetic(dtype) && !result->AsWhole())) return std::nullopt;
  if (!IsFloat(dtype)) return result->Trunc();
  return (dtype == kFloat64 ? *result : result->Single()).bits();
}

std::optional<Shape> Elementwise(const Node& node, const std::vector<StaticOperand>& operands) {
  const Extents shape = ToExtents(node.types[0].shape);
  const bool on_reals =
      IsFloat(node.types[0].dtype) || std::ranges::any_of(operands, &StaticOperand::is_float);
  std::vector<Shape> arguments(ElementCount(shape));
  for (const StaticOperand& operand : operands) {
    const Shape dims = operand.Elements(on_reals);
    const Tensor positions = PositionsIn(operand.shape, shape);
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i].push_back(dims[positions.values<int64_t>()[i]]);
    }
  }
  Shape results;
  for (const Shape& x : arguments) {
    const std::optional<Dim> result = OneElement(node, on_reals, x);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

// The op is applied to the positions of the elements, which shows where each of them goes.
std::optional<Shape> Moved(Node node, const std::vector<StaticOperand>& operands) {
  const bool gathers = node.op->primitive == Primitive::kGatherRows;
  if (gathers && !operands[1].value.numbers) return std::nullopt;
  Shape all;
  std::deque<Tensor> positions;
  std::vector<const Tensor*> given;
  for (const StaticOperand& x : std::span(operands).first(gathers ? 1 : operands.size())) {
    given.push_back(&positions.emplace_back(PositionsIn(x.shape, x.shape, std::ssize(all))));
    all = Joined(all, x.Elements(x.is_float));
  }
  if (gathers) given.push_back(&*operands[1].value.numbers);
  node.types[0].dtype = kInt64;
  const Tensor moved = EvaluateNode(node, given)[0];
  Shape results;
  for (const int64_t position : moved.values<int64_t>()) results.push_back(all[position]);
  return results;
}

// The elements of the result, as StaticOperand gives them.
std::optional<Shape> OnDims(const Node& node, const std::vector<StaticOperand>& operands) {
  const Primitive primitive = node.op->primitive;
  const auto whole = [&](const Dim& dim) {
    return Shape{IsFloat(node.types[0].dtype) ? RealDim(dim).bits() : dim};
  };
  if (primitive == Primitive::kDimValue) {
    const Dim& dim = node.attributes.Get<Dim>("dim");
    return whole(node.types[0].dtype == kBool ? IsNonzero(dim) : dim);
  }
  if (IsElementwise(primitive)) return Elementwise(node, operands);
  if (IsView(primitive) || primitive == Primitive::kConcat || primitive == Primitive::kGatherRows) {
    return Moved(node, operands);
  }
  if (!IsReduction(primitive) || ElementCount(node.types[0].shape) != 1) return std::nullopt;
  const Shape terms = operands[0].value.ToDims();
  if (terms.empty()) return std::nullopt;
  if (primitive == Primitive::kProd) return whole(ElementCount(terms));
  return whole(
      std::accumulate(terms.begin() + 1, terms.end(), terms[0], [&](const Dim& a, const Dim& b) {
        if (primitive == Primitive::kSum) return a + b;
        return primitive == Primitive::kMax ? MaxDim(a, b) : MinDim(a, b);
      }));
}

StaticValue FromElements(const Shape& elements, const Type& type) {
  if (IsKnown(elements)) {
    const Extents numbers = ToExtents(elements);
    const Extents shape = ToExtents(type.shape);
    const Tensor all(TensorView(IsFloat(type.dtype) ? kFloat64 : kInt64, numbers.data(), shape,
                                RowMajorStrides(shape)));
    return {all.Cast(type.dtype)};
  }
  if (!IsFloat(type.dtype)) return {.dims = elements};
  StaticValue value;
  for (const Dim& bits : elements) value.reals.push_back(RealDim::FromBits(bits));
  return value;
}

}  // namespace

// Written so that the condition on a size and a number has one form, whichever comes first.
Dim AreEqual(const Dim& a, const Dim& b) { return 1 - IsNonzero(a.is_known() ? b - a : a - b); }

std::vector<RealDim> StaticValue::ToReals() const {
  std::vector<RealDim> all = reals;
  for (const Dim& dim : dims) all.emplace_back(dim);
  if (!numbers) return all;
  for (const double number : numbers->ToDoubles()) all.emplace_back(number);
  return all;
}

Shape StaticValue::ToDims() const {
  if (!numbers) {
    Shape all = dims;
    for (const RealDim& real : reals) {
      const std::optional<Dim> whole = real.AsWhole();
      Require(whole.has_value(), "a size must be a whole number");
      all.push_back(*whole);
    }
    return all;
  }
  const Tensor whole = numbers->Cast(kInt64);
  Require(!IsFloat(numbers->dtype()) || whole.ToDoubles() == numbers->ToDoubles(),
          "a size must be a whole number");
  return {whole.values<int64_t>().begin(), whole.values<int64_t>().end()};
}

const StaticValue* StaticValues::Of(Value value, LeafReader read_leaf) {
  Builder& builder = *value.builder();
  for (std::vector<int> pending = {value.id().node}; !pending.empty();) {
    const int index = pending.back();
    const Node& node = builder.nodes()[index];
    if (IsControlFlow(node.op->primitive) || !std::ranges::all_of(node.types, IsSmall)) {
      return nullptr;
    }
    const auto* unseen = std::ranges::find_if(
        node.operands, [&](ValueId id) { return !mirrors_.contains(id.node); });
    if (unseen != node.operands.end()) {
      pending.push_back(unseen->node);
      continue;
    }
    if (!mirrors_.contains(index) && !Mirror(builder, index, read_leaf)) return nullptr;
    pending.pop_back();
  }
  return &*values_[mirrors_.at(value.id().node)[value.id().result].id().node];
}

// The expansion of Mod asks for signs that named dimensions do not tell.
Value StaticValues::ModOfDims(Value x, Value y) {
  const StaticValue& known = *values_[x.id().node];
  if (known.numbers || IsFloat(x.dtype()) || ElementCount(x.shape()) != 1 || y.rank() > x.rank() ||
      ElementCount(y.shape()) != 1) {
    return {};
  }
  const Dim divisor = values_[y.id().node]->ToDims()[0];
  return Broadcast(
      DimValue(primitives_, known.dims[0] - known.dims[0] / divisor * divisor, x.dtype()),
      x.shape());
}

bool StaticValues::Mirror(Builder& builder, int index, LeafReader read_leaf) {
  const Node& node = builder.nodes()[index];
  const Primitive primitive = node.op->primitive;
  Values results;
  if (primitive == Primitive::kInput || IsStateful(primitive)) {
    std::optional<Tensor> given = read_leaf(node);
    if (!given) return false;
    results = {primitives_.AddConstant(*std::move(given))};
  } else {
    Values operands;
    for (const ValueId id : node.operands) operands.push_back(mirrors_.at(id.node)[id.result]);
    const Override origin(primitives_.context.origin, node.origin);
    const Value modulus = node.op->name == "Mod" ? ModOfDims(operands[0], operands[1]) : Value();
    results = modulus.ok() ? Values{modulus} : primitives_.Add(*node.op, operands, node.attributes);
  }
  while (std::ssize(values_) < primitives_.node_count()) {
    values_.push_back(CatchErrors([&] {
                        return Evaluate(primitives_.nodes()[values_.size()]);
                      }).value_or(std::nullopt));
  }
  if (!std::ranges::all_of(results,
                           [&](Value result) { return values_[result.id().node].has_value(); })) {
    return false;
  }
  mirrors_[index] = results;
  return true;
}

std::optional<StaticValue> StaticValues::Evaluate(const Node& node) const {
  const Primitive primitive = node.op->primitive;
  if (primitive == Primitive::kConstant) {
    return StaticValue{*node.attributes.Get<TensorPtr>("value")};
  }
  if (node.types.size() > 1 || !IsSmall(node.types[0]) || IsControlFlow(primitive)) {
    return std::nullopt;
  }
  std::vector<StaticOperand> operands;
  std::vector<const Tensor*> numbers;
  for (const ValueId id : node.operands) {
    if (!values_[id.node]) return std::nullopt;
    const Type& type = primitives_.nodes()[id.node].types[0];
    operands.push_back({*values_[id.node], ToExtents(type.shape), IsFloat(type.dtype)});
    if (values_[id.node]->numbers) numbers.push_back(&*values_[id.node]->numbers);
  }
  const bool named = std::ranges::any_of(node.attributes, [](const auto& entry) {
    return KindOf(entry.second) == AttributeKind::kDim && !std::get<Dim>(entry.second).is_known();
  });
  if (!IsLeaf(primitive) && !named && numbers.size() == operands.size()) {
    return StaticValue{EvaluateNode(node, numbers)[0]};
  }
  if (named && primitive != Primitive::kDimValue) return std::nullopt;

  const std::optional<Shape> elements = OnDims(node, operands);
  return elements ? std::optional(FromElements(*elements, node.types[0])) : std::nullopt;
}

}  // namespace pullback::internal
