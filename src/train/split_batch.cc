#include "train/split_batch.h"

#include "absl/container/flat_hash_map.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "ops/control/cond.h"
#include "ops/control/subgraphs.h"
#include "pullback/autodiff.h"
#include "train/example_flow.h"
#include "train/fixed_batch.h"
#include "train/transients.h"

namespace pullback::internal {
namespace {

// What the inputs' first axes say of the examples.
struct ExampleAxes {
  std::set<std::string> names;
  std::optional<FixedBatch> fixed;
};

ExampleAxes FindExampleAxes(const Function& function) {
  ExampleAxes axes;
  for (const Node& node : function.nodes) {
    if (node.op->primitive != Primitive::kInput || node.types[0].shape.empty()) continue;
    const Dim& first = node.types[0].shape[0];
    for (const std::string& name : first.Names()) axes.names.insert(name);
    if (first.is_known() && !axes.fixed) axes.fixed.emplace(first.size());
  }
  if (!axes.names.empty()) return {axes.names};
  if (axes.fixed) axes.names = {FixedBatch::kName};
  return axes;
}

// Adds the nodes of a function again, to the graph that it was extracted from. Most stay whole, and
// keep their stated derivatives. One with a sum over the examples is expanded until that shows.
class Splitter {
 public:
  Splitter(Builder& builder, ExampleAxes axes, bool training)
      : builder_(builder),
        dims_(std::move(axes.names), builder.ops()),
        fixed_(axes.fixed),
        training_(training) {
    split_.has_fixed_size = fixed_.has_value();
    if (!fixed_) return;
    split_.size_input.emplace(AddHiddenInput(builder, {kFloat32, {FixedBatch::kName, 0}}),
                              Tensor(kFloat32, {fixed_->size(), 0}));
  }

  SplitBatch Split(const Function& function, size_t loss_count) && {
    const Values results = Rewrite(function, {});
    for (size_t i = 0; i < results.size(); ++i) {
      const Flow& flow = flows_[results[i].id()];
      const bool is_loss = i < loss_count;
      // With a fixed size there is no larger batch for rows to be those of.
      if (split_.mixing.empty() && (is_loss || !fixed_)) split_.mixing = flow.mixing;
      is_loss ? split_.losses.push_back(Settled(results[i])) : split_.rows.push_back(results[i]);
    }
    // An axis of size 1 is easily mistaken for that of one example, and a sum over it for a total.
    if (fixed_ && fixed_->size() == 1 && split_.mixing.empty() &&
        std::ranges::count(split_.Deadlines(split_.losses, {}), 2) > 0) {
      split_.mixing = "the graph takes one example at a time, and a sum over it feeds back into it";
    }
    for (const Update& update : updates_) {
      (NeedsMinibatch(update.value) ? split_.updates_by_minibatch : split_.updates)
          .push_back(update);
    }
    return std::move(split_);
  }

 private:
  Values Rewrite(const Function& function, const Values& arguments) {
    return Replay(builder_, function, arguments, [&](const Node& node, const Values& operands) {
      const std::optional<bool> taken = BranchOfManyExamples(function, node);
      if (!taken) return Add(node, operands);
      Values results = Rewrite(*node.attributes.Get<FunctionPtr>(*taken ? "then" : "else"),
                               Part(operands, 1, operands.size() - 1));
      for (Value& result : results) {
        const Flow flow = flows_[result.id()];
        result = CheckAnyDType(result, *taken ? operands[0] : Not(operands[0]),
                               "the graph treats a whole batch of one example differently");
        flows_[result.id()] = flow;
      }
      return results;
    });
  }

  // For a Cond that sets a single example apart, as an imported Squeeze does, the other branch.
  std::optional<bool> BranchOfManyExamples(const Function& function, const Node& node) const {
    if (node.op->primitive != Primitive::kCond) return std::nullopt;
    const Node& cast = function.nodes[node.operands[0].node];
    if (cast.op->primitive != Primitive::kCast) return std::nullopt;
    const Node& size = function.nodes[cast.operands[0].node];
    if (size.op->primitive != Primitive::kDimValue) return std::nullopt;
    Dim condition = size.attributes.Get<Dim>("dim");
    if (!dims_.AreIn(condition)) return std::nullopt;
    for (const std::string& name : dims_.names()) {
      condition = condition.Substitute({{name, Dim(name) + 2}});
    }
    return condition.is_known() ? std::optional(condition != 0) : std::nullopt;
  }

  Values Add(const Node& node, const Values& operands) {
    const Primitive primitive = node.op->primitive;
    if (primitive == Primitive::kInput) return {AddInput(node)};
    if (IsStateful(primitive)) return {LeafOf(node)};
    if (IsUpdate(node)) {
      for (size_t i = 1; i < operands.size(); i += 2) {
        updates_.push_back({operands[i], ReshapeIfNeeded(operands[i + 1], operands[i].shape())});
      }
      return {operands[0]};
    }
    if (!operands.empty() && NodeOf(operands[0]).op->primitive == Primitive::kIsTraining) {
      if (primitive == Primitive::kCond) {
        return Rewrite(*node.attributes.Get<FunctionPtr>(training_ ? "then" : "else"),
                       Part(operands, 1, operands.size() - 1));
      }
      if (primitive == Primitive::kWhere && TypeOf(operands[1]) == TypeOf(operands[2])) {
        return {operands[training_ ? 1 : 2]};
      }
    }
    if (!fixed_) return Follow(builder_.Add(*node.op, operands, node.attributes));
    const Dim rounds = operands.empty() ? 1 : FlowOf(operands[0]).rounds.value_or(1);
    return Follow(fixed_->Add(builder_, node, operands, rounds));
  }

  Value LeafOf(const Node& node) { return {&builder_, builder_.names().at(LeafName(node))}; }

  Value AddInput(const Node& node) {
    Value input = LeafOf(node);
    if (input.rank() == 0 || dims_.names().empty()) return input;
    if (fixed_ && input.dim(0) == fixed_->size()) {
      input = Reshape(input, Replaced(input.shape(), 0, {FixedBatch::kName}));
    }
    Flow& flow = flows_[input.id()] = {.rounds = 1};
    if (!dims_.IsMultiple(input.dim(0)) || dims_.AreIn(Replaced(input.shape(), 0, {}))) {
      flow.mixing = Text(*node.origin, " does not have the examples along just its first axis");
    }
    split_.has_fixed_size |= input.dim(0).is_known();
    return input;
  }

  // `results` are those of a node that has just been added. Returns what stands in for them.
  Values Follow(const Values& results) {
    if (dims_.names().empty()) return results;
    const Node& node = NodeOf(results[0]);
    const Values operands = builder_.ValuesOf(node.operands);
    Flows given;
    for (const Value operand : operands) given.push_back(FlowOf(operand));
    Flows flows = dims_.Through(node, TypesOf(operands), given);
    split_.has_fixed_size |= dims_.AreFixedBy(node);

    const auto is_mixed = [](const Flow& flow) { return !flow.mixing.empty(); };
    const auto meets = [&](const Flow& flow) { return flow.is_summed || is_mixed(flow); };
    if (std::ranges::any_of(flows, meets) && std::ranges::none_of(given, is_mixed)) {
      if (node.op->primitive != Primitive::kNone) {
        if (!is_mixed(flows[0])) return {TotalOf(results[0])};
        if (IsFirstRow(node)) return {FirstRowOf(operands[0], node.attributes)};
      } else if (!training_ || !node.op->jvp || !node.op->vjp) {
        return Expand(node, operands);
      } else {  // Its derivative is the user's own, and not that of its expansion.
        for (Flow& flow : flows) flow.mixing = Text(*node.origin, " combines the examples inside");
      }
    }
    for (size_t i = 0; i < results.size(); ++i) flows_[results[i].id()] = flows[i];
    return results;
  }

  Flow FlowOf(Value value) {
    Flow flow = flows_[value.id()];
    flow.is_summed = false;
    if (!dims_.AreIn(value.shape())) flow.rounds.reset();
    return flow;
  }

  Values Expand(const Node& node, const Values& operands) {
    Builder scratch(State(), builder_.ops());
    scratch.context.origin = node.origin;
    Values arguments;
    for (const Value operand : operands) arguments.push_back(scratch.AddArgument(TypeOf(operand)));
    const Values results = node.op->expand({scratch, *node.op, arguments, node.attributes});
    return Rewrite(TakeFunction(scratch, static_cast<int>(operands.size()), results), operands);
  }

  // A variance is taken about the first element, so that equal elements have none.
  bool IsFirstRow(const Node& node) {
    if (node.op->primitive != Primitive::kNarrow) return false;
    const Shape& shape = builder_.ValuesOf(node.operands)[0].shape();
    const int64_t axis = NormalizeAxis(node.attributes.Int("axis"), shape);
    return node.attributes.Get<Dim>("start") == 0 && IsKnown(Replaced(shape, axis, {})) &&
           node.attributes.Get<Dim>("count") == MinDim(shape[axis], 1);
  }

  // It is a sum to which only the first minibatch adds.
  Value FirstRowOf(Value rows, const Attributes& narrowing) {
    if (!split_.is_first.ok()) split_.is_first = AddHiddenInput(builder_, {kBool});
    const Value row = builder_.Add("Narrow", {rows}, narrowing.With("count", Dim(1)));
    return split_.Total(Where(split_.is_first, row, ZerosLike(row)));
  }

  Value TotalOf(Value sum) {
    const Node& node = NodeOf(sum);
    if (node.op->primitive != Primitive::kDimValue) return split_.Total(sum);
    return CastIfNeeded(TotalOf(node.attributes.Get<Dim>("dim")), sum.dtype());
  }

  // What a size, such as max(batch - 1, 0), would be in the whole batch.
  Value TotalOf(const Dim& size) {
    Values values;
    const auto keep = [&](Value value) { return values.push_back(value), Text(values.size() - 1); };
    const auto leaf = [&](const Dim& dim) {
      const Value own = DimValue(builder_, dim, kInt64);
      return keep(dims_.AreIn(dim) ? split_.Total(own) : own);
    };
    const auto combine = [&](std::string_view op, const std::string& a, const std::string& b) {
      const std::map<std::string_view, const char*> ops = {
          {"+", "Add"}, {"*", "Mul"}, {"/", "FloorDiv"}, {"min", "Minimum"}, {"max", "Maximum"}};
      Require(ops.contains(op), "the size ", size, " cannot be totalled over minibatches");
      return keep(builder_.Add(ops.at(op), {values[std::stoul(a)], values[std::stoul(b)]}));
    };
    const std::string result = dims_.IsMultiple(size) ? leaf(size) : size.Translate(leaf, combine);
    return values[std::stoul(result)];
  }

  // Whether it reads an input or a named size, and not just totals and the state.
  bool NeedsMinibatch(Value value) const {
    return AnyNode(ExtractFunction(builder_, {&value, 1}), [](const Node& node) {
      bool is_named = false;
      MapDims(node.attributes, [&](const Dim& dim) { return is_named |= !dim.is_known(), dim; });
      return is_named || node.op->primitive == Primitive::kInput;
    });
  }

  // A loss that still needs a minibatch reads a scalar input or a size other than that of the
  // examples. Where those differ between minibatches, no one batch has them all.
  Value Settled(Value loss) {
    if (!NeedsMinibatch(loss)) return loss;
    const Dim count = dims_.names().empty() ? Dim(1) : Dim(*dims_.names().begin());
    const Value weight = DimValue(builder_, count, kFloat64);
    const Value weighted = split_.Total(loss * weight);
    return weighted / split_.Total(weight);
  }

  Builder& builder_;
  ExampleDims dims_;
  std::optional<FixedBatch> fixed_;
  bool training_;
  absl::flat_hash_map<ValueId, Flow> flows_;
  std::vector<Update> updates_;
  SplitBatch split_;
};

Function ExtractWithScalarLosses(const Values& losses, const Values& rows) {
  Values results;
  for (const Value loss : losses) {
    const Override origin(loss.builder()->context.origin, NodeOf(loss).origin);
    results.push_back(Cast(Reshape(loss, {}), kFloat64));
  }
  return ExtractFunction(*losses[0].builder(), Joined(results, rows));
}

}  // namespace

Value SplitBatch::Total(Value part) {
  const Value wide = CastIfNeeded(part, kFloat64);
  sums.push_back({wide, AddTransient(*part.builder(), TypeOf(wide))});
  return CastIfNeeded(sums.back().total, part.dtype());
}

// A total's variable comes after its part, so one walk backwards serves.
std::vector<int> SplitBatch::Deadlines(const Values& afterwards, const Values& in_last_pass) const {
  constexpr int kUnneeded = -1;
  const std::deque<Node>& nodes = losses[0].builder()->nodes();
  std::vector<int> of_nodes(nodes.size(), kUnneeded);
  const auto need = [&](ValueId id, int deadline) {
    of_nodes[id.node] = std::max(of_nodes[id.node], deadline);
  };
  for (const Value value : afterwards) need(value.id(), 0);
  for (const Value value : in_last_pass) need(value.id(), 1);
  std::vector<int> deadlines(sums.size());
  size_t sum = sums.size();
  for (int node = static_cast<int>(nodes.size()) - 1; node >= 0; --node) {
    for (const ValueId operand : nodes[node].operands) need(operand, of_nodes[node]);
    if (sum == 0 || sums[sum - 1].total.id().node != node) continue;
    deadlines[--sum] = of_nodes[node] + 1;
    if (deadlines[sum] > 0) need(sums[sum].part.id(), deadlines[sum]);
  }
  return deadlines;
}

SplitBatch SplitOverMinibatches(const Values& losses, const Values& rows, bool training) {
  const Function function = ExtractWithScalarLosses(losses, rows);
  const ExampleAxes axes = FindExampleAxes(function);
  try {
    return Splitter(*losses[0].builder(), axes, training).Split(function, losses.size());
  } catch (const Error& error) {
    if (!axes.fixed) throw;
    // A node that took the size may refuse a name in its place.
    return {.mixing = std::string(error.ToStatus().message()), .has_fixed_size = true};
  }
}

SplitBatch AverageOverMinibatches(const Values& losses, const Values& rows, bool training) {
  return Splitter(*losses[0].builder(), {}, training)
      .Split(ExtractWithScalarLosses(losses, rows), losses.size());
}

// Reverse mode over the passes. Each part is weighted by the loss's slope along its total, and the
// slopes of the weighted parts along earlier totals are sums over the minibatches themselves.
SplitGradients Differentiate(SplitBatch& split, const Values& parameters) {
  const Value loss = split.losses[0];
  Builder& builder = *loss.builder();
  const GradOptions with_zeros = {.zeros_if_unused = true};
  const std::vector<BatchSum> sums = split.sums;
  const std::vector<int> deadlines = split.Deadlines({loss}, {});
  Values totals;
  for (const BatchSum& sum : sums) totals.push_back(sum.total);
  Values slopes = Grad(loss, totals, with_zeros);

  const Value zero = Full(builder, {kFloat64}, 0);
  Value all_passes = zero;
  for (int deadline = 1; std::ranges::count(deadlines, deadline) > 0; ++deadline) {
    Value pass = zero;
    Values parts;
    for (size_t i = 0; i < sums.size(); ++i) {
      if (deadlines[i] != deadline) continue;
      pass += Sum(StopGradient(slopes[i]) * parts.emplace_back(sums[i].part));
    }
    const std::vector<bool> is_read = FindLive(builder.nodes(), IdsOf(parts));
    for (size_t i = 0; i < sums.size(); ++i) {
      if (is_read[totals[i].id().node]) slopes[i] += split.Total(Grad(pass, totals[i], with_zeros));
    }
    all_passes += pass;
  }
  return {Grad(all_passes, parameters, with_zeros), Grad(loss, parameters, with_zeros)};
}

}  // namespace pullback::internal
