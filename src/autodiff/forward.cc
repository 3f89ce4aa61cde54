#include "autodiff/forward.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "autodiff/path.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

using Tangents = absl::flat_hash_map<ValueId, Value>;

Values Lookup(const Tangents& known, std::span<const Value> values) {
  Values tangents;
  for (const Value value : values) {
    const auto found = known.find(value.id());
    tangents.push_back(found == known.end() ? Value() : found->second);
  }
  return tangents;
}

// Extends `known` over the nodes from `first` on. It recurses only into restatements.
void Propagate(const Values& results, const Values& sources, int first, Tangents& known) {
  const Path path(results, sources, first, false);
  for (const int node : path.nodes()) {
    const RuleCall rule(*results[0].builder(), node, path);
    const Call& call = rule.call();
    if (std::ranges::none_of(call.results, [&](Value y) { return path.Carries(y); })) continue;
    Values tangents = Lookup(known, call.operands);
    if (std::ranges::none_of(tangents, &Value::ok)) continue;
    std::optional<Restatement> restated = WithoutNorm(call);
    if (!restated && !call.op.jvp && call.op.expand) restated = Expanded(call);
    if (restated) {
      Propagate(restated->results, restated->sources, restated->first, known);
      tangents = Lookup(known, restated->results);
    } else if (call.op.jvp) {
      tangents = call.op.jvp(call, tangents);
    } else {
      continue;
    }
    for (size_t i = 0; i < call.results.size(); ++i) {
      const Value result = call.results[i];
      if (!tangents[i].ok() || !IsFloat(result.dtype())) continue;
      // A source that depends on another source moves with both.
      Value& tangent = known[result.id()];
      tangent = AddTerms(tangent, BroadcastIfNeeded(tangents[i], result.shape()));
    }
  }
}

}  // namespace

Values PushForward(const Values& results, const Values& sources, const Values& tangents) {
  Tangents known;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!sources[i].ok()) continue;
    Value& tangent = known[sources[i].id()];
    tangent = AddTerms(tangent, tangents[i]);
  }
  Propagate(results, sources, FirstNodeOf(sources), known);
  return Lookup(known, results);
}

}  // namespace pullback::internal
