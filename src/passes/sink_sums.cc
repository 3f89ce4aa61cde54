#include "passes/sink_sums.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/control_flow.h"
#include "graph/function.h"
#include "ops/array/update_rows.h"
#include "ops/provenance.h"
#include "passes/literals.h"

namespace pullback::internal {
namespace {

using enum Primitive;
using Uses = absl::flat_hash_map<ValueId, int>;

Uses UsesOfValues(const Function& function) {
  Uses uses;
  for (const ValueId id : function.results) ++uses[id];
  for (const Node& node : function.nodes) {
    for (const ValueId id : node.operands) ++uses[id];
  }
  return uses;
}

// Whether the loop only adds to this carry, and nothing in it reads the sum.
bool Accumulates(const Node& loop, int carry) {
  if (std::cmp_greater_equal(carry, CarryCount(*loop.op, loop.attributes, loop.types)) ||
      (loop.op->primitive == kWhile &&
       CountUses(*WhileForm(loop.attributes).condition)[carry] > 0)) {
    return false;
  }
  const Function& body = *loop.attributes.Get<FunctionPtr>("body");
  Uses uses = UsesOfValues(body);
  const ValueId before = {carry};
  const ValueId after = body.results[carry];
  const Node& step = body.nodes[after.node];
  if (uses[before] != 1 || uses[after] != 1) return false;
  if (IsSum(step)) return std::ranges::count(step.operands, before) == 1;
  return Accumulates(step, after.result) && step.operands[after.result] == before;
}

// The branch with one more argument, to which `sum` adds one of its results.
Function AddingTo(const Function& branch, int result, const Node& sum, const OpsPtr& ops) {
  Builder builder(State(), ops);
  builder.context.origin = sum.origin;
  Values arguments;
  for (const Node& argument : std::span(branch.nodes).first(branch.argument_count)) {
    arguments.push_back(builder.AddArgument(argument.types[0]));
  }
  const Value table = builder.AddArgument(sum.types[0]);
  Values results = Replay(builder, branch, arguments);
  Value& term = results[result];
  term = LiteralOf(term) == 0 ? table : builder.Add(*sum.op, Values{table, term}, {})[0];
  return TakeFunction(builder, branch.argument_count + 1, results);
}

// Makes `term` the sum of itself and the table, if its node can do that.
bool Sink(Function& function, const Node& sum, ValueId table, ValueId term, const OpsPtr& ops) {
  Node& block = function.nodes[term.node];
  const auto scatters = [&](const Node& node) {
    return node.op->primitive == kScatterAddRows &&
           ElementCount(node.types[0].shape) == ElementCount(sum.types[0].shape);
  };
  if (!IsControlFlow(block.op->primitive) || table.node >= term.node ||
      function.TypeOf(table) != function.TypeOf(term) || !HoldsWithin(block, scatters)) {
    return false;
  }
  if (block.op->primitive == kCond) {
    block.operands.push_back(table);
    block.attributes = MapSubgraphs(std::move(block.attributes), [&](const Function& branch) {
      return AddingTo(branch, term.result, sum, ops);
    });
    return true;
  }
  if (!Accumulates(block, term.result) || LiteralOf(function, block.operands[term.result]) != 0) {
    return false;
  }
  block.operands[term.result] = table;
  return true;
}

}  // namespace

void SinkSums(Function& function, const OpsPtr& ops) {
  Uses uses = UsesOfValues(function);
  absl::flat_hash_map<ValueId, ValueId> sunk;
  const auto redirect = [&](std::span<ValueId> ids) {
    for (ValueId& id : ids) id = sunk.contains(id) ? sunk.at(id) : id;
  };
  for (int index = 0; index < std::ssize(function.nodes); ++index) {
    Node& node = function.nodes[index];
    redirect(node.operands);
    if (!IsSum(node) || ElementCount(node.types[0].shape).size() <= kLargestRewritten) continue;
    const auto [table, term] =
        std::ranges::minmax({node.operands[0], node.operands[1]}, {}, &ValueId::node);
    if (uses[term] != 1 || !Sink(function, node, table, term, ops)) continue;
    sunk[{index}] = term;
    const int uses_of_sum = uses[{index}];
    uses[term] = uses_of_sum;
  }
  redirect(function.results);
}

}  // namespace pullback::internal
