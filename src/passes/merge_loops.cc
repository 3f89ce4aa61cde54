// A node's depth is the most loops on any path to it, so loops of one depth cannot need each other.
// Two carries are taken to be equal if they start equal, until the joint body tells them apart.
#include "passes/merge_loops.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/saturate.h"
#include "graph/control_flow.h"
#include "graph/function.h"
#include "ops/control/subgraphs.h"
#include "passes/emitter.h"
#include "passes/simplify.h"

namespace pullback::internal {
namespace {

// Each level goes through the bodies below it a few times.
constexpr int kMostLevels = 3;
// Carries that hand a value on, one to the next, are told apart one in each round.
constexpr int kMostRounds = 12;

bool IsWhile(const Node& node) { return node.op->primitive == Primitive::kWhile; }
bool IsLoop(const Node& node) { return IsWhile(node) || node.op->primitive == Primitive::kScan; }

Function Merge(Function function, const OpsPtr& ops, int levels);

// A Scan or a While that is yet to be added.
struct Loop {
  const Function& body() const { return *attributes.Get<FunctionPtr>("body"); }
  std::span<const Value> carries() const {
    return std::span(operands).first(IsWhile(*node) ? body().results.size()
                                                    : attributes.Int("carries"));
  }
  std::span<const Value> sequences() const {
    return std::span(operands).subspan(carries().size(),
                                       IsWhile(*node) ? 0 : attributes.Int("sequences"));
  }
  std::span<const Value> captures() const {
    return std::span(operands).subspan(carries().size() + sequences().size());
  }

  const Node* node;
  Values operands;
  Attributes attributes;
  // The results of the function's loops, each with the result here that takes its place.
  std::vector<std::pair<ValueId, int>> replaces;
};

// Items in order of their first appearance, and for each given item its position among those.
template <typename Key>
struct Distinct {
  explicit Distinct(const std::vector<Key>& keys) {
    absl::flat_hash_map<Key, int> known;
    for (int i = 0; i < std::ssize(keys); ++i) {
      const auto [entry, is_new] = known.try_emplace(keys[i], firsts.size());
      if (is_new) firsts.push_back(i);
      positions.push_back(entry->second);
    }
  }

  std::vector<int> firsts;
  std::vector<int> positions;
};

int64_t WorkingNodes(const Function& function) {
  int64_t count = 0;
  AnyNode(function, [&](const Node& node) {
    count += IsLeaf(node.op->primitive) ? 0 : 1;
    return false;
  });
  return count;
}

// Two loops side by side. Of each kind of operand and result, the first's come before the second's.
class Pair {
 public:
  Pair(const Loop& a, const Loop& b)
      : loops_{&a, &b},
        given_{Joined(Joined({}, a.carries()), b.carries()),
               Joined(Joined({}, a.sequences()), b.sequences()),
               Joined(Joined({}, a.captures()), b.captures())},
        distinct_{Distinct(IdsOf(given_[0])), Distinct(IdsOf(given_[1])),
                  Distinct(IdsOf(given_[2]))} {}

  // Nothing unless that spares half of the shorter body, or they have one condition.
  std::optional<Loop> Merged(const OpsPtr& ops, int levels) {
    const int64_t a = WorkingNodes(loops_[0]->body());
    const int64_t b = WorkingNodes(loops_[1]->body());
    for (int round = 0; round < kMostRounds; ++round) {
      Function body = Merge(Simplify(JointBody(ops), false, ops), ops, levels - 1);
      const bool pays = is_while() ? body.results.back() == body.results.end()[-2]
                                   : 2 * (a + b - WorkingNodes(body)) >= std::min(a, b);
      if (!pays) return std::nullopt;
      if (!TellApart(body)) return AsLoop(std::move(body));
    }
    return std::nullopt;
  }

 private:
  enum Kind : uint8_t { kCarries, kSequences, kCaptures };

  bool is_while() const { return IsWhile(*loops_[0]->node); }

  // It gives every next carry, and then every row to stack or both conditions.
  Function JointBody(const OpsPtr& ops) const {
    Builder builder(State(), ops);
    builder.context.origin = loops_[0]->node->origin;
    std::array<Values, 2> arguments;
    for (const Kind kind : {kCarries, kSequences, kCaptures}) {
      Values added;
      for (const int first : distinct_[kind].firsts) {
        const Value operand = given_[kind][first];
        added.push_back(
            builder.AddArgument(kind == kSequences ? RowType(operand) : TypeOf(operand)));
      }
      const Loop& a = *loops_[0];
      const size_t of_first = std::array{a.carries(), a.sequences(), a.captures()}[kind].size();
      for (size_t i = 0; const int position : distinct_[kind].positions) {
        arguments[i++ < of_first ? 0 : 1].push_back(added[position]);
      }
    }
    const int argument_count = builder.node_count();
    Values next;
    Values rows;
    for (size_t i = 0; i < loops_.size(); ++i) {
      const Loop& loop = *loops_[i];
      Values results = Replay(builder, loop.body(), arguments[i]);
      if (is_while()) {
        results.push_back(Replay(builder, *WhileForm(loop.attributes).condition, arguments[i])[0]);
      }
      next = Joined(std::move(next), std::span(results).first(loop.carries().size()));
      rows = Joined(std::move(rows), std::span(results).subspan(loop.carries().size()));
    }
    return TakeFunction(builder, argument_count, Joined(std::move(next), rows));
  }

  // Separates the carries whose next values differ, and returns whether there were any.
  bool TellApart(const Function& body) {
    Distinct<ValueId>& carries = distinct_[kCarries];
    std::vector<std::pair<int, ValueId>> steps;
    for (const int position : carries.positions) {
      steps.emplace_back(position, body.results[steps.size()]);
    }
    Distinct finer(steps);
    carries.positions = std::move(finer.positions);
    return std::exchange(carries.firsts, finer.firsts).size() < finer.firsts.size();
  }

  Attributes OfScan(Function body) const {
    return loops_[0]
        ->attributes.With("body", FunctionPtr(std::make_shared<Function>(std::move(body))))
        .With("carries", std::ssize(distinct_[kCarries].firsts))
        .With("sequences", std::ssize(distinct_[kSequences].firsts));
  }

  // The condition is the last result. Either loop would have failed the run at its bound.
  Attributes OfWhile(Function body) const {
    Function condition = body;
    condition.results = {body.results.back()};
    body.results.pop_back();
    const auto pruned = [](Function function) -> FunctionPtr {
      RemoveDeadNodes(function);
      return std::make_shared<Function>(std::move(function));
    };
    const Loop* tighter = std::ranges::min(loops_, {}, [](const Loop* loop) {
      return WhileForm(loop->attributes).max_iterations.value_or(kSaturated);
    });
    return tighter->attributes.With("condition", pruned(std::move(condition)))
        .With("body", pruned(std::move(body)));
  }

  Loop AsLoop(Function body) const {
    const Distinct<ValueId>& carries = distinct_[kCarries];
    const std::vector<ValueId> all = std::exchange(body.results, {});
    const std::vector stacked(all.begin() + std::ssize(carries.positions), all.end());
    const Distinct rows(stacked);
    for (const int first : carries.firsts) body.results.push_back(all[first]);
    for (const int first : rows.firsts) body.results.push_back(stacked[first]);

    Loop merged = {loops_[0]->node};
    for (const Kind kind : {kCarries, kSequences, kCaptures}) {
      for (const int first : distinct_[kind].firsts) merged.operands.push_back(given_[kind][first]);
    }
    merged.attributes = is_while() ? OfWhile(std::move(body)) : OfScan(std::move(body));
    size_t earlier_carries = 0;
    size_t earlier_rows = 0;
    for (const Loop* loop : loops_) {
      const size_t count = loop->carries().size();
      for (const auto& [id, result] : loop->replaces) {
        merged.replaces.emplace_back(
            id, std::cmp_less(result, count)
                    ? carries.positions[earlier_carries + result]
                    : carries.firsts.size() + rows.positions[earlier_rows + result - count]);
      }
      earlier_carries += count;
      earlier_rows += loop->body().results.size() - count;
    }
    return merged;
  }

  std::array<const Loop*, 2> loops_;
  std::array<Values, 3> given_;
  std::array<Distinct<ValueId>, 3> distinct_;
};

// How many operands two loops share, if they may take the same steps.
int64_t Likeness(const Loop& a, const Loop& b) {
  const auto steps = [](const Loop& loop) {
    const ScanForm scan(loop.attributes);
    return std::tuple(scan.length, scan.reverse, scan.StepAt(1));
  };
  if (a.node->op != b.node->op || a.node->origin->source != b.node->origin->source ||
      (!IsWhile(*a.node) && steps(a) != steps(b))) {
    return 0;
  }
  const std::vector<ValueId> ids = IdsOf(b.operands);
  const absl::flat_hash_set<ValueId> shared(ids.begin(), ids.end());
  return std::ranges::count_if(a.operands, [&](Value x) { return shared.contains(x.id()); });
}

// The loops of one depth.
class Neighbours {
 public:
  void Add(Loop loop, const OpsPtr& ops, int levels) {
    constexpr size_t kLatestUsersTried = 4;
    std::vector<size_t> candidates;
    for (const Value operand : loop.operands) {
      const std::span<const size_t> users = users_[operand.id()];
      std::ranges::copy(users.last(std::min(users.size(), kLatestUsersTried)),
                        std::back_inserter(candidates));
    }
    std::ranges::sort(candidates);
    candidates.erase(std::ranges::unique(candidates).begin(), candidates.end());
    const auto likeness = [&](size_t other) { return Likeness(loops[other], loop); };
    const auto likest = std::ranges::max_element(candidates, {}, likeness);
    if (likest != candidates.end() && likeness(*likest) > 0) {
      if (std::optional<Loop> merged = Pair(loops[*likest], loop).Merged(ops, levels)) {
        loops[*likest] = *std::move(merged);
        return;
      }
    }
    for (const Value operand : loop.operands) users_[operand.id()].push_back(loops.size());
    loops.push_back(std::move(loop));
  }

  std::vector<Loop> loops;

 private:
  absl::flat_hash_map<ValueId, std::vector<size_t>> users_;
};

// The nodes by their depths.
std::vector<std::vector<int>> Layers(const Function& function) {
  std::vector<size_t> depths;
  std::vector<std::vector<int>> layers;
  for (int index = 0; const Node& node : function.nodes) {
    size_t depth = 0;
    for (const ValueId id : node.operands) {
      depth = std::max(depth, depths[id.node] + (IsLoop(function.nodes[id.node]) ? 1 : 0));
    }
    depths.push_back(depth);
    layers.resize(std::max(layers.size(), depth + 1));
    layers[depth].push_back(index++);
  }
  return layers;
}

Function Merge(Function function, const OpsPtr& ops, int levels) {
  if (levels == 0) return function;
  const std::vector<std::vector<int>> layers = Layers(function);
  const auto has_two = [&](const std::vector<int>& layer) {
    return std::ranges::count_if(layer, [&](int i) { return IsLoop(function.nodes[i]); }) > 1;
  };
  if (std::ranges::none_of(layers, has_two)) return function;

  Builder builder(State(), ops);
  Emitter emitter(builder);
  std::vector<Values> values(function.nodes.size());
  const auto look_up = [&](std::span<const ValueId> ids) {
    Values found;
    for (const ValueId id : ids) found.push_back(values[id.node][id.result]);
    return found;
  };
  for (const std::vector<int>& layer : layers) {
    Neighbours neighbours;
    for (const int index : layer) {
      const Node& node = function.nodes[index];
      builder.context.origin = node.origin;
      if (!IsLoop(node)) {
        values[index] = emitter.Emit(*node.op, look_up(node.operands), node.attributes);
        continue;
      }
      values[index].resize(node.types.size());
      Loop loop = {&node, look_up(node.operands), node.attributes};
      for (int i = 0; i < std::ssize(node.types); ++i) loop.replaces.push_back({{index, i}, i});
      neighbours.Add(std::move(loop), ops, levels);
    }
    for (const Loop& loop : neighbours.loops) {
      builder.context.origin = loop.node->origin;
      const Values results = builder.Add(*loop.node->op, loop.operands, loop.attributes);
      for (const auto& [id, result] : loop.replaces) values[id.node][id.result] = results[result];
    }
  }
  return TakeFunction(builder, function.argument_count, look_up(function.results));
}

}  // namespace

Function MergeLoops(Function function, const OpsPtr& ops) {
  return Merge(std::move(function), ops, kMostLevels);
}

}  // namespace pullback::internal
