#include "io/onnx/static_values.h"

#include <cmath>
#include <numeric>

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

// 1 if a ≥ b under every binding, 0 if under none.
std::optional<Dim> AtLeast(const Dim& a, const Dim& b) {
  if (MinDim(a, b) == b) return 1;
  return MinDim(a + 1, b) == a + 1 ? std::optional(Dim(0)) : std::nullopt;
}

std::optional<Dim> Same(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  return AtLeast(a, b) == Dim(0) || AtLeast(b, a) == Dim(0) ? std::optional(Dim(0)) : std::nullopt;
}

std::optional<Dim> ApplyToDims(Primitive primitive, bool floats, const Shape& x) {
  using enum Primitive;
  switch (primitive) {
    case kAdd: return x[0] + x[1];
    case kSub: return x[0] - x[1];
    case kMul: return x[0] * x[1];
    case kNeg: return 0 - x[0];
    case kAbs: return MaxDim(x[0], 0 - x[0]);
    case kMinimum: return MinDim(x[0], x[1]);
    case kMaximum: return MaxDim(x[0], x[1]);
    case kLess: return AtLeast(x[1], x[0] + 1);
    case kLessEqual: return AtLeast(x[1], x[0]);
    case kEqual: return Same(x[0], x[1]);
    case kNotEqual: return Same(x[0], x[1]) ? std::optional(1 - *Same(x[0], x[1])) : std::nullopt;
    case kWhere: return x[0] * x[1] + (1 - x[0]) * x[2];
    case kCast:
    case kFloor:
    case kCeil: return x[0];
    case kDiv:
    case kRem: break;
    default: return std::nullopt;
  }
  // Division of dimensions rounds down, and that of integers toward zero.
  const Dim quotient = x[0] / x[1];
  const Dim remainder = x[0] - quotient * x[1];
  if (floats && remainder != 0) return std::nullopt;
  const Dim is_inexact_and_negative =
      MinDim(MaxDim(0 - x[0] * x[1], 0), MinDim(remainder * remainder, 1));
  const Dim truncated = MinDim(x[0] * x[1], 0) == 0 ? quotient : quotient + is_inexact_and_negative;
  return primitive == kDiv ? truncated : x[0] - truncated * x[1];
}

struct StaticOperand {
  const StaticValue& value;
  Extents shape;
};

std::optional<Shape> Elementwise(const Node& node, const std::vector<StaticOperand>& operands) {
  const Extents shape = ToExtents(node.types[0].shape);
  std::vector<Shape> arguments(ElementCount(shape));
  for (const auto& [value, own_shape] : operands) {
    const Shape dims = value.ToDims();
    const Tensor positions = PositionsIn(own_shape, shape);
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i].push_back(dims[positions.values<int64_t>()[i]]);
    }
  }
  Shape results;
  for (const Shape& x : arguments) {
    const bool to_bool = node.op->primitive == Primitive::kCast && node.types[0].dtype == kBool;
    const std::optional<Dim> result =
        to_bool ? ApplyToDims(Primitive::kNotEqual, false, {x[0], 0})
                : ApplyToDims(node.op->primitive, IsFloat(node.types[0].dtype), x);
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
  for (const auto& [value, shape] : std::span(operands).first(gathers ? 1 : operands.size())) {
    given.push_back(&positions.emplace_back(PositionsIn(shape, shape, std::ssize(all))));
    all = Joined(all, value.ToDims());
  }
  if (gathers) given.push_back(&*operands[1].value.numbers);
  node.types[0].dtype = kInt64;
  const Tensor moved = EvaluateNode(node, given)[0];
  Shape results;
  for (const int64_t position : moved.values<int64_t>()) results.push_back(all[position]);
  return results;
}

std::optional<Shape> OnDims(const Node& node, const std::vector<StaticOperand>& operands) {
  const Primitive primitive = node.op->primitive;
  if (primitive == Primitive::kDimValue) return Shape{node.attributes.Get<Dim>("dim")};
  if (IsElementwise(primitive)) return Elementwise(node, operands);
  if (IsView(primitive) || primitive == Primitive::kConcat || primitive == Primitive::kGatherRows) {
    return Moved(node, operands);
  }
  if ((primitive != Primitive::kProd && primitive != Primitive::kSum) ||
      ElementCount(node.types[0].shape) != 1) {
    return std::nullopt;
  }
  const Shape terms = operands[0].value.ToDims();
  return Shape{primitive == Primitive::kProd ? ElementCount(terms)
                                             : std::accumulate(terms.begin(), terms.end(), Dim(0))};
}

}  // namespace

Shape StaticValue::ToDims() const {
  if (!numbers) return dims;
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
    operands.push_back({*values_[id.node], ToExtents(primitives_.nodes()[id.node].types[0].shape)});
    if (values_[id.node]->numbers) numbers.push_back(&*values_[id.node]->numbers);
  }
  const bool named = std::ranges::any_of(node.attributes, [](const auto& entry) {
    return KindOf(entry.second) == AttributeKind::kDim && !std::get<Dim>(entry.second).is_known();
  });
  if (!IsLeaf(primitive) && !named && numbers.size() == operands.size()) {
    return StaticValue{EvaluateNode(node, numbers)[0]};
  }
  if (named && primitive != Primitive::kDimValue) return std::nullopt;

  const std::optional<Shape> dims = OnDims(node, operands);
  if (!dims) return std::nullopt;
  if (!IsKnown(*dims)) return StaticValue{.dims = *dims};
  return StaticValue{Tensor(TensorView(ToExtents(*dims), ToExtents(node.types[0].shape)))
                         .Cast(node.types[0].dtype)};
}

}  // namespace pullback::internal
