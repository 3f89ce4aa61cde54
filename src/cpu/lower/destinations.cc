#include "cpu/lower/destinations.h"

#include "graph/function.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

// Where the operand of a view must lie for the result to lie at `result`.
std::optional<IndexMap> BeforeView(const Node& view, const Shape& operand, const IndexMap& result) {
  if (view.op->primitive == Primitive::kReshape) return ReshapeMap(result, ToExtents(operand));
  if (view.op->primitive != Primitive::kTranspose) return std::nullopt;
  IndexMap before = {result.offset, ToExtents(operand), result.strides};
  for (size_t i = 0; const int64_t axis : PermutationOf(view.attributes, operand)) {
    before.strides[axis] = result.strides[i++];
  }
  return before;
}

}  // namespace

std::vector<View> PartsOf(const Function& function, const Node& concat, const View& whole) {
  const int64_t axis = NormalizeAxis(concat.attributes.Int("axis"), concat.types[0].shape);
  std::vector<View> parts;
  View place = whole;
  for (const ValueId id : concat.operands) {
    place.shape = ToExtents(function.TypeOf(id).shape);
    parts.push_back(place);
    place.offset += place.shape[axis] * place.strides[axis];
  }
  return parts;
}

absl::flat_hash_map<int, View> FindDestinations(const Function& function, LoopBuilder& builder) {
  const std::vector<int> uses = CountUses(function);
  absl::flat_hash_map<int, View> destinations;
  const auto offer = [&](ValueId id, const View& place) {
    if (uses[id.node] == 1 && place.size() > 0) destinations.emplace(id.node, place);
  };
  for (int index = static_cast<int>(function.nodes.size()); index-- > 0;) {
    const Node& node = function.nodes[index];
    if (node.op->primitive == Primitive::kConcat) {
      if (!destinations.contains(index)) {
        destinations.emplace(index,
                             builder.Allocate(node.types[0].dtype, ToExtents(node.types[0].shape)));
      }
      for (size_t i = 0; const View& part : PartsOf(function, node, destinations.at(index))) {
        offer(node.operands[i++], part);
      }
    } else if (const auto own = destinations.find(index);
               own != destinations.end() && IsView(node.op->primitive)) {
      const View result = own->second;
      if (const auto before = BeforeView(node, function.TypeOf(node.operands[0]).shape, result)) {
        offer(node.operands[0], {*before, result.buffer});
      }
    }
  }
  return destinations;
}

}  // namespace pullback::internal
