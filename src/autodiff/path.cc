#include "autodiff/path.h"

#include <algorithm>
#include <limits>

#include "autodiff/forward.h"
#include "autodiff/reverse.h"
#include "base/error.h"
#include "graph/builder.h"
#include "ops/control/motion.h"
#include "ops/print.h"
#include "ops/provenance.h"

namespace pullback::internal {
namespace {

constexpr Differentiator kDifferentiator = {PushForward, PullBack, PullBackLinear};
constexpr Differentiator kLinearDifferentiator = {PushForward, PullBackLinear, PullBackLinear};

OriginPtr AsDerivative(const OriginPtr& origin) {
  if (origin->derivative) return origin;
  auto derivative = std::make_shared<Origin>(*origin);
  derivative->derivative = true;
  return derivative;
}

Restatement StartingFrom(const Call& call, std::span<const Value> operands) {
  Restatement restatement = {call.builder.node_count(), {operands.begin(), operands.end()}};
  absl::flat_hash_set<ValueId> seen;
  for (const Value x : operands) {
    restatement.sources.push_back(call.Moves(x) && seen.insert(x.id()).second ? x : Value());
  }
  return restatement;
}

}  // namespace

Path::Path(const Values& results, const Values& sources, int first, bool linear) {
  for (const Value source : sources) {
    if (source.ok()) motion_.sources.insert(source.id());
  }
  motion_.moving = motion_.sources;
  motion_.linear = linear;
  Values present = results;
  std::erase_if(present, [](Value value) { return !value.ok(); });
  if (present.empty() || motion_.sources.empty()) return;
  const std::deque<Node>& all = present[0].builder()->nodes();
  const std::vector<bool> live = FindLive(all, IdsOf(present), first);
  for (int index = first; index < std::ssize(all); ++index) {
    if (live[index - first] && MarkMoving(all, index, motion_.moving)) nodes_.push_back(index);
  }
}

int FirstNodeOf(const Values& sources) {
  int first = std::numeric_limits<int>::max();
  for (const Value source : sources) {
    first = source.ok() ? std::min(first, source.id().node) : first;
  }
  return first;
}

void RequireUsed(const Builder& builder, Value result, const Values& wrt, const char* hint) {
  builder.RequireOwn(result);
  for (const Value value : wrt) builder.RequireOwn(value);
  const int first = FirstNodeOf(wrt);
  const std::vector<bool> live = FindLive(builder.nodes(), IdsOf({&result, 1}), first);
  for (const Value value : wrt) {
    Require(live[value.id().node - first], "the result does not depend on the value from ",
            *NodeOf(value).origin, hint);
  }
}

RuleCall::RuleCall(Builder& builder, int node, const Path& path)
    : operands_(builder.ValuesOf(builder.nodes()[node].operands)),
      results_(builder.ResultsOf(node)),
      attributes_(Silenced(*builder.ops(), builder.nodes()[node].attributes)),
      call_{builder,       *builder.nodes()[node].op,
            operands_,     attributes_,
            results_,      path.motion().linear ? &kLinearDifferentiator : &kDifferentiator,
            &path.motion()},
      origin_(builder.context.origin, AsDerivative(builder.nodes()[node].origin)),
      inference_(builder.context.inference, false) {}

Restatement Expanded(const Call& call) {
  Restatement restatement = StartingFrom(call, call.operands);
  const Override as_the_node(call.builder.context.origin, NodeOf(call.result()).origin);
  restatement.results = call.op.expand(call);
  return restatement;
}

std::optional<Restatement> WithoutNorm(const Call& call) {
  const Value norm = BaseOfSquare(call.result());
  if (!norm.ok() || !call.Moves(norm) || call.motion->sources.contains(norm.id()) ||
      !NodeOf(norm).op->squared) {
    return std::nullopt;
  }
  const Node& node = NodeOf(norm);
  const Values operands = call.builder.ValuesOf(node.operands);
  Restatement restatement = StartingFrom(call, operands);
  restatement.results = {node.op->squared(
      {call.builder, *node.op, operands, node.attributes, {}, call.differentiator, call.motion})};
  return restatement.results[0].ok() ? std::optional(restatement) : std::nullopt;
}

}  // namespace pullback::internal
