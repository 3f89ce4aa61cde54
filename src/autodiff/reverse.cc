// Reverse mode by transposition. A linear op states its transpose. Any other op is replaced by
// nodes that are nearer to linear (its jvp on stand-in tangents, or its expansion), and those are
// walked backwards in the same way. The stand-ins end up unused and are dropped.
#include "autodiff/reverse.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "autodiff/cotangent_sum.h"
#include "autodiff/path.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

Values PullBackFrom(int first, const Values& results, const Values& sources, const Values& seeds);

Values Transposed(const Call& call, Value cotangent, const std::vector<bool>& wanted) {
  Values cotangents(call.size());
  for (int i = 0; i < std::ssize(cotangents); ++i) {
    if (wanted[i]) cotangents[i] = call.op.transpose(call, cotangent, i);
  }
  return cotangents;
}

Values ThroughJvp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  const int first = call.builder.node_count();
  Values stand_ins(call.size());
  for (size_t i = 0; i < call.size(); ++i) {
    if (wanted[i]) stand_ins[i] = call.builder.AddArgument(TypeOf(call[i]));
  }
  return PullBackFrom(first, call.op.jvp(call, stand_ins), stand_ins, cotangents);
}

Values ThroughExpansion(const Call& call, const Values& cotangents,
                        const std::vector<bool>& wanted) {
  const int first = call.builder.node_count();
  Values sources(call.size());
  // An operand that is given twice gets its whole cotangent once.
  absl::flat_hash_set<ValueId> seen;
  for (size_t i = 0; i < call.size(); ++i) {
    if (wanted[i] && seen.insert(call[i].id()).second) sources[i] = call[i];
  }
  return PullBackFrom(first, call.op.expand(call), sources, cotangents);
}

Values OperandCotangents(const Call& call, const Values& cotangents,
                         const std::vector<bool>& wanted) {
  if (call.op.transpose) return Transposed(call, cotangents[0], wanted);
  if (call.op.vjp) return call.op.vjp(call, cotangents, wanted);
  if (call.op.jvp) return ThroughJvp(call, cotangents, wanted);
  if (call.op.expand) return ThroughExpansion(call, cotangents, wanted);
  return Values(call.size());
}

Values Present(Values values) {
  std::erase_if(values, [](Value value) { return !value.ok(); });
  return values;
}

// Results and sources may be empty, and are then passed over.
Values PullBackFrom(int first, const Values& results, const Values& sources, const Values& seeds) {
  const Path path(Present(results), Present(sources), first);
  absl::flat_hash_map<ValueId, CotangentSum> sums;
  const auto add = [&](std::span<const Value> values, const Values& terms) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (terms[i].ok() && path.Carries(values[i].id())) {
        sums[values[i].id()].Add(terms[i], values[i].shape());
      }
    }
  };
  const auto totals = [&](std::span<const Value> values) {
    Values cotangents;
    for (const Value value : values) {
      const auto found = sums.find(value.id());
      cotangents.push_back(found == sums.end() ? Value() : found->second.Total());
    }
    return cotangents;
  };

  add(results, seeds);
  for (const int node : std::views::reverse(path.nodes())) {
    const RuleCall rule(*std::ranges::find_if(results, &Value::ok)->builder(), node);
    const Call& call = rule.call();
    const Values cotangents = totals(call.results);
    if (std::ranges::none_of(cotangents, &Value::ok)) continue;
    std::vector<bool> wanted;
    for (const Value operand : call.operands) wanted.push_back(path.Carries(operand.id()));
    add(call.operands, OperandCotangents(call, cotangents, wanted));
  }
  return totals(sources);
}

}  // namespace

Values PullBack(const Values& results, const Values& sources, const Values& cotangents) {
  return sources.empty() ? Values()
                         : PullBackFrom(FirstNodeOf(sources), results, sources, cotangents);
}

}  // namespace pullback::internal
