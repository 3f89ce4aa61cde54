#include "io/onnx/loop.h"

#include <ranges>

namespace pullback::internal {
namespace {

// Whether the graph gives one of its inputs back as it is.
bool HandsOn(const onnx::GraphProto& graph, int input, int output) {
  std::string name = graph.output(output).name();
  for (const onnx::NodeProto& node : std::views::reverse(graph.node())) {
    const bool copies = node.op_type() == "Identity" && node.domain().empty() &&
                        node.input_size() == 1 && node.output_size() == 1;
    if (copies && node.output(0) == name) name = node.input(0);
  }
  return name == graph.input(input).name();
}

class Loop {
 public:
  explicit Loop(OnnxCall n)
      : n_(n),
        body_(n.Attribute("body").g()),
        all_first_(n.inputs.begin() + std::min<int64_t>(2, std::ssize(n.inputs)), n.inputs.end()),
        changing_(0, 0, {}),
        always_(Resolve(n.builder, true, kBool)) {
    Require(std::cmp_greater(body_.output_size(), all_first_.size()),
            "the body has too few outputs");
    Require(std::cmp_equal(body_.input_size(), all_first_.size() + 2), "a subgraph must have ",
            all_first_.size() + 2, " inputs, not ", body_.input_size());
    // TensorFlow carries the weights too, of which a gradient would keep a copy for each step.
    changing_ = Selection(0, all_first_.size(), [&](size_t carry) {
      return !HandsOn(body_, static_cast<int>(carry) + 2, static_cast<int>(carry) + 1);
    });
    first_ = changing_.From(all_first_);
  }

  Values Run() const {
    const bool stacks = std::cmp_greater(body_.output_size(), 1 + all_first_.size());
    const std::optional<Dim> steps = CountSteps(stacks);
    Require(steps || !stacks, "the shapes of its stacked outputs depend on the data");
    return WithUnchanged(steps ? Counted(*steps) : UntilDone());
  }

 private:
  // All the carries, and then whatever follows those that change.
  Values WithUnchanged(std::span<const Value> values) const {
    Values all = all_first_;
    changing_.Into(all, values);
    return Joined(all, values);
  }

  // The condition, the carries that change, and the rows to stack.
  Values Step(Value count, Value condition, const Values& carries) const {
    const Values all =
        n_.context.ImportSubgraph(body_, Joined({count, condition}, WithUnchanged(carries)));
    const std::span<const Value> rest = std::span(all).subspan(1);
    return Joined(Joined({all[0]}, changing_.From(rest)), rest.subspan(all_first_.size()));
  }

  std::optional<Dim> WholeNumber(Value value) const {
    const StaticValue* known = n_.context.IfKnown(value);
    if (known == nullptr || ElementCount(value.shape()) != 1) return std::nullopt;
    return IsFloat(value.dtype()) ? known->ToReals()[0].AsWhole() : known->ToDims()[0];
  }

  // A loop that stacks nothing and may break needs no count, and a While keeps less.
  std::optional<Dim> CountSteps(bool stacks) const {
    const auto input = [&](size_t i) -> std::optional<Dim> {
      if (!n_.Has(i)) return std::nullopt;
      if (stacks) n_.context.Known(n_[i]);
      return WholeNumber(n_[i]);
    };
    std::optional<Dim> steps = input(0);
    if (steps) steps = MaxDim(*steps, 0);
    if (!n_.Has(1)) return steps;
    const std::optional<Dim> starts = input(1);
    if (!starts || (!steps && !stacks)) return std::nullopt;
    const std::optional<Shape> limits = LimitsOfCondition();
    if (!limits || (!limits->empty() && !stacks)) return std::nullopt;
    if (limits->empty()) return steps ? std::optional(Started(*starts, *steps, 0)) : std::nullopt;
    Dim until_false = limits->front();
    for (const Dim& limit : *limits) until_false = MinDim(until_false, limit);
    until_false = Started(*starts, until_false, 1);
    return MinDim(steps.value_or(until_false), until_false);
  }

  // No steps unless the loop starts, and otherwise `steps` or the `fewest`. Mostly the condition
  // for starting is just that there are some.
  static Dim Started(const Dim& starts, const Dim& steps, int fewest) {
    const Dim some = MaxDim(steps, 0);
    return starts == MinDim(some, 1) ? some : starts * MaxDim(steps, fewest);
  }

  // The numbers of steps at which the parts of the body's condition end the loop. The body is
  // imported with names for its counters, which shows how those advance and what they must stay
  // below.
  std::optional<Shape> LimitsOfCondition() const {
    const std::string step = Text("loop_", n_.builder.node_count());
    const auto counter = [&](size_t carry) { return Text(step, "_", carry); };
    std::optional<Shape> margins = Shape();
    std::map<std::string, Dim, std::less<>> counters;
    Trace(n_.builder, TypesOf(first_), [&](Values carries) {
      for (size_t i = 0; i < carries.size(); ++i) {
        if (!IsInteger(first_[i].dtype()) || !WholeNumber(first_[i])) continue;
        carries[i] =
            Reshape(DimValue(n_.builder, counter(i), first_[i].dtype()), first_[i].shape());
      }
      const Values next = Step(DimValue(n_.builder, step, kInt64), always_, carries);
      for (size_t i = 0; i < carries.size(); ++i) {
        const std::optional<Dim> first = WholeNumber(first_[i]);
        const Dim stride = WholeNumber(next[i + 1]).value_or(0) - counter(i);
        if (first && stride.is_known()) counters[counter(i)] = *first + stride * step;
      }
      if (!FindMargins(next[0], *margins)) margins.reset();
      return Values();
    });
    if (!margins) return std::nullopt;
    Shape limits;
    for (const Dim& found : *margins) {
      const Dim margin = found.Substitute(counters);
      const Dim first = margin.Bind({{step, 0}});
      const Dim fall = first - margin.Bind({{step, 1}});
      const auto is_counter = [&](const std::string& name) { return name.starts_with(step); };
      if (!fall.is_known() || fall.size() <= 0 || margin != first - fall * step ||
          std::ranges::any_of(first.Names(), is_counter)) {
        return std::nullopt;
      }
      limits.push_back(first / fall + 2);
    }
    return limits;
  }

  // False unless the condition says no more than that none of the margins is negative.
  bool FindMargins(Value condition, Shape& margins) const {
    for (Values parts = {condition}; !parts.empty();) {
      const Value part = parts.back();
      parts.pop_back();
      if (WholeNumber(part) == Dim(1)) continue;
      const OpDef& op = *NodeOf(part).op;
      Values sides = n_.builder.ValuesOf(NodeOf(part).operands);
      if (op.name == "And" || op.Has(Trait::kCopies)) {
        parts = Joined(parts, sides);
        if (parts.size() + margins.size() > kMostConditions) return false;
        continue;
      }
      if (op.name.starts_with("Greater")) std::ranges::reverse(sides);
      if (!op.name.starts_with("Greater") && !op.name.starts_with("Less")) return false;
      const std::optional<Dim> low = WholeNumber(sides[0]);
      const std::optional<Dim> high = WholeNumber(sides[1]);
      if (!low || !high) return false;
      margins.push_back(*high - *low - (op.name.ends_with("Equal") ? 0 : 1));
    }
    return true;
  }

  Values Counted(const Dim& steps) const {
    const size_t count = first_.size();
    if (count == 0 && std::cmp_equal(body_.output_size(), 1 + all_first_.size())) return {};
    const ScanResult scanned =
        Scan(first_, {Iota(n_.builder, steps)}, [&](const Values& carries, const Values& rows) {
          const Values next = Step(rows[0], always_, carries);
          return ScanResult{Part(next, 1, count), Joined({}, std::span(next).subspan(1 + count))};
        });
    return Joined(scanned.carries, scanned.outputs);
  }

  // A known limit bounds the loop, which gives it derivatives.
  Values UntilDone() const {
    constexpr int64_t kMostBoundedIterations = 1 << 20;
    WhileOptions options;
    if (const StaticValue* limit = n_.Has(0) ? n_.context.IfKnown(n_[0]) : nullptr;
        limit != nullptr && limit->numbers && limit->numbers->item() <= kMostBoundedIterations) {
      options.max_iterations = std::max<int64_t>(n_.Integer(0), 0);
    }
    const Values last = While(
        Joined({Resolve(n_.builder, 0, kInt64), n_.Has(1) ? Reshape(n_[1], {}) : always_}, first_),
        [&](const Values& now) {
          return n_.Has(0) ? now[1] & (now[0] < Reshape(n_[0], {})) : now[1];
        },
        [&](const Values& now) {
          Values next = Step(now[0], now[1], Part(now, 2, first_.size()));
          next[0] = n_.Has(1) ? Reshape(next[0], {}) : always_;
          return Joined({now[0] + 1}, next);
        },
        options);
    return Part(last, 2, first_.size());
  }

  static constexpr size_t kMostConditions = 64;

  OnnxCall n_;
  const onnx::GraphProto& body_;
  Values all_first_;
  Selection changing_;
  Values first_;  // Of the carries that change.
  Value always_;
};

}  // namespace

Values ImportLoop(OnnxCall n) { return Loop(n).Run(); }

}  // namespace pullback::internal
