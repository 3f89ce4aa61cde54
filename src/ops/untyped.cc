#include "ops/untyped.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace pullback::internal {
namespace {

// An expansion is made again in the compiler, where nothing is untyped, and must come out the same.
bool IsUntyped(Value value) {
  return NodeOf(value).untyped && !value.builder()->context.inline_composites;
}

// Whether the node would be the same function in float64, of the same conditions and indices.
bool StaysUntyped(const Node& node, const Values& operands) {
  const auto has_own_dtype_or_body = [](const Attributes::Entry& entry) {
    return KindOf(entry.second) == AttributeKind::kDType ||
           KindOf(entry.second) == AttributeKind::kGraph;
  };
  const auto is_typed_float = [](Value operand) {
    return IsFloat(operand.dtype()) && !IsUntyped(operand);
  };
  return node.types.size() == 1 && node.types[0].dtype == kFloat32 &&
         !node.op->HasAttribute("stream") &&
         std::ranges::none_of(node.attributes, has_own_dtype_or_body) &&
         std::ranges::any_of(operands, IsUntyped) && std::ranges::none_of(operands, is_typed_float);
}

Value ComputeInFloat64(Value value) {
  Builder& builder = *value.builder();
  std::map<int, Value> wide;  // For each untyped node behind it.
  for (std::vector<int> pending = {value.id().node}; !pending.empty();) {
    const int index = pending.back();
    pending.pop_back();
    if (!builder.nodes()[index].untyped || !wide.try_emplace(index).second) continue;
    for (const ValueId operand : builder.nodes()[index].operands) pending.push_back(operand.node);
  }
  for (auto& [index, result] : wide) {
    const Node& node = builder.nodes()[index];
    Values operands = builder.ValuesOf(node.operands);
    for (Value& operand : operands) {
      if (IsUntyped(operand)) operand = wide.at(operand.id().node);
    }
    result = operands.empty() ? builder.AddConstant(Tensor::Scalar(node.literal))
                              : builder.Add(*node.op, operands, node.attributes)[0];
  }
  return wide.at(value.id().node);
}

// A gradient may be asked with respect to the value itself, so a zero that depends on it joins in.
Value WidenIfUntyped(Value value) {
  if (!IsUntyped(value)) return value;
  Builder& builder = *value.builder();
  const Value exact = ComputeInFloat64(value);
  const Value rounded = builder.Add("Cast", {value}, {{"dtype", kFloat64}});
  const Value zero_or_nan = builder.Add("Sub", {builder.Add("StopGradient", {rounded}), rounded});
  const Value is_zero = builder.Add("Equal", {zero_or_nan, zero_or_nan});
  return builder.Add("Where", {is_zero, builder.Add("Sub", {exact, zero_or_nan}), exact});
}

}  // namespace

Values AddWithUntyped(Builder& builder, const OpDef& op, Values operands,
                      const Attributes& attributes) {
  for (const Value operand : operands) builder.RequireOwn(operand);
  if (std::ranges::none_of(operands, IsUntyped)) return builder.Add(op, operands, attributes);

  const auto widen = [&] { std::ranges::transform(operands, operands.begin(), WidenIfUntyped); };
  if (op.primitive == Primitive::kCast && attributes.Get<DType>("dtype") != kFloat32) {
    widen();
  } else if (std::ranges::count(operands, kFloat64, &Value::dtype) > 0) {
    // Some ops, such as a loop, take operands of several dtypes as they are.
    const int first = builder.node_count();
    absl::StatusOr<Values> as_given =
        CatchErrors([&] { return builder.Add(op, operands, attributes); });
    if (as_given.ok()) return *std::move(as_given);
    Values none;
    builder.Compact(first, none);
    widen();
  }
  Values results = builder.Add(op, operands, attributes);
  if (!results.empty() && StaysUntyped(NodeOf(results[0]), operands)) {
    builder.MarkUntyped(results[0]);
  }
  return results;
}

}  // namespace pullback::internal
