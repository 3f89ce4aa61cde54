#include "passes/repeat_index_casts.h"

#include "absl/container/flat_hash_map.h"
#include "graph/function.h"

namespace pullback::internal {
namespace {

// Fewer stay near the cores, where storing them costs little.
constexpr int64_t kFewestIndices = 1 << 18;
// A reshape, a check, its two comparisons with their conjunction, and the cast.
constexpr int kLongestChain = 6;

bool IsLongIndexing(const Function& function, const Node& node) {
  const Primitive primitive = node.op->primitive;
  return (primitive == Primitive::kGatherRows || primitive == Primitive::kScatterAddRows) &&
         ElementCount(function.TypeOf(node.operands[1]).shape).size() >= kFewestIndices;
}

// A new copy of the nodes between int32 values and this one. Empty unless they are few and cheap.
Value Repeated(Value x, int depth, absl::flat_hash_map<ValueId, Value>& copies) {
  if (x.dtype() == kInt32 || ElementCount(x.shape()) == 1) return x;
  if (const auto known = copies.find(x.id()); known != copies.end()) return known->second;
  const Node& node = NodeOf(x);
  const Primitive primitive = node.op->primitive;
  const bool cheap = primitive == Primitive::kReshape || primitive == Primitive::kNarrow ||
                     (IsElementwise(primitive) && !TraitsOf(primitive).costly);
  if (!cheap || depth == kLongestChain) return {};
  Values operands = x.builder()->ValuesOf(node.operands);
  for (Value& operand : operands) {
    operand = Repeated(operand, depth + 1, copies);
    if (!operand.ok()) return {};
  }
  const Override origin(x.builder()->context.origin, node.origin);
  return copies[x.id()] = x.builder()->Add(*node.op, operands, node.attributes)[0];
}

}  // namespace

Function RepeatIndexCasts(Function function, const OpsPtr& ops) {
  const auto is_long = [&](const Node& node) { return IsLongIndexing(function, node); };
  if (std::ranges::count_if(function.nodes, is_long) < 2) return function;
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, Values operands) {
    if (is_long(node)) {
      absl::flat_hash_map<ValueId, Value> copies;
      if (const Value own = Repeated(operands[1], 0, copies); own.ok()) operands[1] = own;
    }
    return builder.Add(*node.op, operands, node.attributes);
  });
}

}  // namespace pullback::internal
