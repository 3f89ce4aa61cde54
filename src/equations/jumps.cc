#include "equations/jumps.h"

#include <algorithm>

#include "base/error.h"
#include "graph/control_flow.h"

namespace pullback::internal {

namespace {

const Node* FindJump(const Function& step, const Moving& moving, const OpRegistry& ops);

// In a Cond or a Scan. A While or a solver compares in order to stop, which is no jump.
const Node* FindJumpWithin(const Node& node, Moving operands, const OpRegistry& ops) {
  const auto in = [&](const char* name) {
    return FindJump(*node.attributes.Get<FunctionPtr>(name), operands, ops);
  };
  if (node.op->primitive == Primitive::kScan) {
    const ScanForm scan(node.attributes);
    operands = MovingInLoop(*scan.body, scan.carries, std::move(operands));
    return in("body");
  }
  if (node.op->primitive != Primitive::kCond) return nullptr;
  operands.erase(operands.begin());
  const Node* first = in("then");
  return first != nullptr ? first : in("else");
}

const Node* FindJump(const Function& step, const Moving& moving, const OpRegistry& ops) {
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
    Moving operands;
    for (const ValueId id : node.operands) operands.push_back(moves.contains(id));
    if (const Node* inner = FindJumpWithin(node, std::move(operands), ops)) jumps[index] = inner;
    const size_t passed = node.op->primitive == Primitive::kCheck ? 1 : node.operands.size();
    for (const ValueId id : std::span(node.operands).first(passed)) {
      if (jumps[id.node] != nullptr) jumps[index] = jumps[id.node];
    }
  }
  for (const ValueId id : step.results) {
    if (jumps[id.node] != nullptr) return jumps[id.node];
  }
  return nullptr;
}

}  // namespace

void RequireNoMovingJump(const Function& step, const Moving& moving, const OpRegistry& ops) {
  const Node* jump = FindJump(step, moving, ops);
  if (jump == nullptr) return;
  Fail("the slope may jump by ", *jump->origin,
       ", and no derivative would count how that time moves; end one Odeint there and begin "
       "another or, if the slope only bends, use Maximum, Clip or Abs, or compare a StopGradient");
}

}  // namespace pullback::internal
