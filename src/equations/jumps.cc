#include "equations/jumps.h"

#include <algorithm>

#include "base/error.h"

namespace pullback::internal {

void RequireNoMovingJump(const Function& step, const Moving& moving, const OpRegistry& ops) {
  absl::flat_hash_set<ValueId> moves;
  std::vector<const Node*> jumps(step.nodes.size());  // For each node, one that it depends on.
  for (int index = 0; index < std::ssize(step.nodes); ++index) {
    const Node& node = step.nodes[index];
    if (index < step.argument_count && moving[index]) moves.insert({index});
    const bool given_motion = MarkMoving(step.nodes, index, moves);
    const bool ends_it = given_motion && !moves.contains({index}) && node.types.size() == 1 &&
                         !node.op->Has(Trait::kHoldsFixed) && !node.op->Has(Trait::kAllZeros) &&
                         !node.op->Has(Trait::kAllOnes) && !node.attributes.Has("body");
    // The comparisons of a derivative stand for kinks.
    if (!node.origin->derivative && (ends_it || (given_motion && node.op == &ops.At("Sign")))) {
      jumps[index] = &node;
    }
    const size_t passed = node.op->primitive == Primitive::kCheck ? 1 : node.operands.size();
    for (const ValueId id : std::span(node.operands).first(passed)) {
      if (jumps[id.node] != nullptr) jumps[index] = jumps[id.node];
    }
  }
  for (const ValueId id : step.results) {
    if (jumps[id.node] == nullptr) continue;
    Fail(
        "the slope may jump by ", *jumps[id.node]->origin,
        ", and no derivative would count how that time moves; end one Odeint there and begin "
        "another or, if the slope only bends, use Maximum, Clip or Abs, or compare a StopGradient");
  }
}

}  // namespace pullback::internal
