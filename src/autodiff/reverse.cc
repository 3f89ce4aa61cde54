// Reverse mode by transposition. A linear op states its transpose. Any other op is replaced by
// nodes that are nearer to linear (its jvp on stand-in tangents, or its expansion), and those are
// walked backwards in the same way. The stand-ins end up unused and are dropped.
#include "autodiff/reverse.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "autodiff/cotangent_sum.h"
#include "autodiff/path.h"
#include "ops/provenance.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

Values PullBackFrom(int first, const Values& results, const Values& sources, const Values& seeds,
                    bool linear);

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
  return PullBackFrom(first, call.op.jvp(call, stand_ins), stand_ins, cotangents, true);
}

Values Through(const Restatement& restated, const Call& call, const Values& cotangents) {
  return PullBackFrom(restated.first, restated.results, restated.sources, cotangents,
                      call.motion->linear);
}

Values OperandCotangents(const Call& call, const Values& cotangents,
                         const std::vector<bool>& wanted) {
  if (call.op.transpose) return Transposed(call, cotangents[0], wanted);
  if (call.op.vjp) return call.op.vjp(call, cotangents, wanted);
  if (call.op.jvp) return ThroughJvp(call, cotangents, wanted);
  if (call.op.expand) return Through(Expanded(call), call, cotangents);
  return Values(call.size());
}

// Results and sources may be empty, and are then passed over.
Values PullBackFrom(int first, const Values& results, const Values& sources, const Values& seeds,
                    bool linear) {
  const Path path(results, sources, first, linear);
  absl::flat_hash_map<ValueId, CotangentSum> sums;
  const auto add = [&](std::span<const Value> values, const Values& terms) {
    for (size_t i = 0; i < values.size(); ++i) {
      // A rule of the user's spells its zeros out.
      if (terms[i].ok() && path.Carries(values[i]) && LiteralOf(terms[i]) != 0) {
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
    const RuleCall rule(*std::ranges::find_if(results, &Value::ok)->builder(), node, path);
    const Call& call = rule.call();
    const Values cotangents = totals(call.results);
    std::vector<bool> wanted;
    for (const Value operand : call.operands) wanted.push_back(path.Carries(operand));
    if (std::ranges::none_of(cotangents, &Value::ok) || std::ranges::count(wanted, true) == 0) {
      continue;
    }
    if (const std::optional<Restatement> restated = WithoutNorm(call)) {
      add(restated->operands, Through(*restated, call, cotangents));
    } else {
      add(call.operands, OperandCotangents(call, cotangents, wanted));
    }
  }
  return totals(sources);
}

}  // namespace

Values PullBack(const Values& results, const Values& sources, const Values& cotangents) {
  return PullBackFrom(FirstNodeOf(sources), results, sources, cotangents, false);
}

Values PullBackLinear(const Values& results, const Values& sources, const Values& cotangents) {
  return PullBackFrom(FirstNodeOf(sources), results, sources, cotangents, true);
}

}  // namespace pullback::internal
