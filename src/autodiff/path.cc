#include "autodiff/path.h"

#include <algorithm>
#include <limits>

#include "autodiff/forward.h"
#include "autodiff/reverse.h"
#include "base/error.h"
#include "graph/builder.h"

namespace pullback::internal {
namespace {

constexpr Differentiator kDifferentiator = {PushForward, PullBack};

OriginPtr AsDerivative(const OriginPtr& origin) {
  if (origin->derivative) return origin;
  auto derivative = std::make_shared<Origin>(*origin);
  derivative->derivative = true;
  return derivative;
}

}  // namespace

Path::Path(const Values& results, const Values& sources, int first) {
  for (const Value source : sources) carriers_.insert(source.id());
  if (results.empty() || sources.empty()) return;
  const std::deque<Node>& all = results[0].builder()->nodes();
  const std::vector<bool> live = FindLive(all, IdsOf(results), first);
  for (int index = first; index < std::ssize(all); ++index) {
    const Node& node = all[index];
    if (!live[index - first]) continue;
    if (std::ranges::none_of(node.operands, [this](ValueId id) { return Carries(id); })) continue;
    for (int result = 0; result < std::ssize(node.types); ++result) {
      if (IsFloat(node.types[result].dtype)) carriers_.insert({index, result});
    }
    nodes_.push_back(index);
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

RuleCall::RuleCall(Builder& builder, int node)
    : operands_(builder.ValuesOf(builder.nodes()[node].operands)),
      results_(builder.ResultsOf(node)),
      call_{builder,  *builder.nodes()[node].op, operands_, builder.nodes()[node].attributes,
            results_, &kDifferentiator},
      origin_(builder.context.origin, AsDerivative(builder.nodes()[node].origin)),
      inference_(builder.context.inference, false) {}

}  // namespace pullback::internal
