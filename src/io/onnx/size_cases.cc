#include "io/onnx/size_cases.h"

#include "absl/strings/str_join.h"

namespace pullback::internal {
namespace {

// These bound the time of the trials. Beyond them a case is assumed.
constexpr int kFarthestJoin = 64;  // In nodes.
constexpr int kDeepestTrial = 4;
constexpr int64_t kMostTrialSteps = 20'000;

// For sizes that are large and unrelated.
bool UsuallyHolds(const Dim& condition) {
  DimBindings sizes;
  for (const std::string& name : condition.Names()) sizes[name] = 1009 + 4 * std::ssize(sizes);
  return condition.Bind(sizes) != 0;
}

// Whether the sizes are equal wherever the condition holds. That can be told if it holds only for
// sizes of 0 and 1, as it mostly does.
bool AreEqualWhere(const Dim& condition, const Dim& a, const Dim& b) {
  constexpr size_t kMostNames = 4;
  if (condition == 0 || a == b) return true;
  const std::vector<std::string> names = condition.Names();
  if (names.empty() || names.size() > kMostNames) return false;
  const auto holds_at = [&](const Dim& size) {
    const std::map<std::string, Dim, std::less<>> at = {{names[0], size}};
    return AreEqualWhere(condition.Substitute(at), a.Substitute(at), b.Substitute(at));
  };
  return condition.Substitute({{names[0], Dim(names[0]) + 2}}) == 0 && holds_at(0) && holds_at(1);
}

// A size that is `if_true` where the condition holds, and otherwise `if_false`.
Dim Blended(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (AreEqualWhere(condition, if_true, if_false)) return if_false;
  if (AreEqualWhere(1 - condition, if_true, if_false)) return if_true;
  return if_false + condition * (if_true - if_false);
}

// Empty if it has fractions of named sizes.
Value AsValue(Builder& builder, const StaticValue& known, const Type& type) {
  if (known.numbers) return builder.AddConstant(*known.numbers);
  if (!std::ranges::all_of(known.reals, [](const RealDim& x) { return x.AsWhole().has_value(); })) {
    return {};
  }
  Values sizes;
  for (const Dim& size : known.ToDims()) sizes.push_back(DimValue(builder, size, kInt64));
  return CastIfNeeded(Reshape(Stack(sizes), type.shape), type.dtype);
}

}  // namespace

// One list of nodes. Nothing that starts before an `end` reaches past it.
class SizeCases::Sequence {
 public:
  Sequence(SizeCases& cases, const OnnxNodes& nodes, const Outputs& outputs)
      : cases_(cases), importer_(cases.importer_), nodes_(nodes), outputs_(outputs) {}

  void Add(OnnxScope& scope, int first, int end) {
    while (first < end) first = Step(scope, first, end);
  }

 private:
  // The nodes under one answer to a condition.
  struct Case {
    Case(const OnnxScope& outer, const Dim& condition, bool holds, int first)
        : scope(outer.Inner()), next(first) {
      scope.facts[condition.ToString()] = holds;
    }

    OnnxScope scope;
    int next;
    bool failed = false;
  };

  struct Trial {
    std::optional<int> join;        // Where the ranks have met again.
    std::optional<bool> preferred;  // The case that the model is evidently made for.
  };

  // Adds one node or more, and returns the one after them.
  int Step(OnnxScope& scope, int node, int end) {
    try {
      importer_.AddNode(scope, nodes_[node]);
      return node + 1;
    } catch (const OpenCondition& open) {
      const Trial trial = Try(scope, open.condition, node, std::min(end, node + kFarthestJoin));
      if (!trial.join) return Assume(scope, open, trial.preferred, node, end);
      Join(scope, open.condition, node, *trial.join);
      return *trial.join;
    }
  }

  Trial Try(const OnnxScope& scope, const Dim& condition, int first, int end) {
    if (cases_.trial_depth_ >= kDeepestTrial || cases_.trial_steps_ >= kMostTrialSteps) return {};
    const Override deeper(cases_.trial_depth_, cases_.trial_depth_ + 1);
    Trial trial;
    Trace(cases_.builder_, {}, [&](const Values&) {
      Case yes(scope, condition, true, first);
      Case no(scope, condition, false, first);
      trial = Race(yes, no, first, end);
      return Values();
    });
    return trial;
  }

  Trial Race(Case& yes, Case& no, int first, int end) {
    while (true) {
      const bool yes_is_behind = std::pair(yes.next, yes.failed) <= std::pair(no.next, no.failed);
      Case& behind = yes_is_behind ? yes : no;
      if (behind.failed) {
        return {.preferred = yes.next == no.next ? std::nullopt : std::optional(!yes_is_behind)};
      }
      if (behind.next == end) break;
      ++cases_.trial_steps_;
      behind.failed =
          !CatchErrors([&] { behind.next = Step(behind.scope, behind.next, end); }).ok();
      if (yes.next == no.next && !yes.failed && !no.failed && Agree(yes, no, first)) {
        return {.join = yes.next};
      }
    }
    if (HasStatedRanks(yes) == HasStatedRanks(no)) return {};
    return {.preferred = HasStatedRanks(yes)};
  }

  bool HasStatedRanks(const Case& tried) const {
    return std::ranges::all_of(outputs_, [&](const auto& output) {
      const auto found = tried.scope.values.find(output.first);
      return found == tried.scope.values.end() || !output.second ||
             found->second.value.rank() == *output.second;
    });
  }

  // A shape whose length differs is followed further, to where it has been used.
  bool Agree(const Case& yes, const Case& no, int first) {
    return std::ranges::all_of(LiveAfter(first, yes.next), [&](const std::string& name) {
      const Value a = yes.scope.values.at(name).value;
      const Value b = no.scope.values.at(name).value;
      return a.dtype() == b.dtype() && a.rank() == b.rank() &&
             (a.shape() == b.shape() || IsFloat(a.dtype()) || importer_.IfKnown(a) == nullptr ||
              outputs_.contains(name));
    });
  }

  // What the nodes in [first, end) make for those that follow.
  std::vector<std::string> LiveAfter(int first, int end) {
    for (; indexed_ < nodes_.size(); ++indexed_) {
      for (const std::string& name : ReadsOf(nodes_[indexed_])) last_reader_[name] = indexed_;
    }
    std::vector<std::string> live;
    for (int node = first; node < end; ++node) {
      for (const std::string& name : nodes_[node].output()) {
        if (last_reader_[name] >= end || outputs_.contains(name)) live.push_back(name);
      }
    }
    return live;
  }

  // One case as a subgraph that gives the live values.
  struct Branch {
    Closure closure;
    std::vector<Type> types;
    std::vector<DType> declared;
    std::vector<const StaticValue*> known;
  };

  Branch TraceCase(Case one, int end, const std::vector<std::string>& live) {
    Branch branch;
    branch.closure = Trace(cases_.builder_, {}, [&](const Values&) {
      Add(one.scope, one.next, end);
      Values results;
      for (const std::string& name : live) {
        const OnnxItem& item = one.scope.values.at(name);
        results.push_back(item.value);
        branch.declared.push_back(item.declared);
        branch.known.push_back(importer_.IfKnown(item.value));
      }
      branch.types = TypesOf(results);
      return results;
    });
    return branch;
  }

  Values Choose(const Dim& condition, const Branch& yes, const Branch& no) {
    Builder& builder = cases_.builder_;
    const auto with_shared_shapes = [&](const Closure& closure) {
      Values results = Replay(builder, *closure.function, closure.captures);
      for (size_t i = 0; i < results.size(); ++i) {
        Shape shape = yes.types[i].shape;
        Require(shape.size() == no.types[i].shape.size(), "a rank depends on a size");
        std::ranges::transform(shape, no.types[i].shape, shape.begin(),
                               std::bind_front(Blended, condition));
        results[i] = ReshapeIfNeeded(results[i], shape);
      }
      return results;
    };
    const Value holds = Cast(DimValue(builder, condition, kInt64), kBool);
    Values results = Cond(
        holds, [&] { return with_shared_shapes(yes.closure); },
        [&] { return with_shared_shapes(no.closure); });
    // What is known in both cases stays so, since it may decide a shape.
    for (size_t i = 0; i < results.size(); ++i) {
      if (yes.known[i] == nullptr || no.known[i] == nullptr || yes.types[i] != no.types[i]) {
        continue;
      }
      const Value a = AsValue(builder, *yes.known[i], yes.types[i]);
      const Value b = AsValue(builder, *no.known[i], no.types[i]);
      if (a.ok() && b.ok()) results[i] = Where(holds, a, b);
    }
    return results;
  }

  void Join(OnnxScope& scope, const Dim& condition, int first, int end) {
    const std::vector<std::string> live = LiveAfter(first, end);
    const Branch yes = TraceCase({scope, condition, true, first}, end, live);
    const Branch no = TraceCase({scope, condition, false, first}, end, live);
    importer_.OnBehalfOf(nodes_[first], [&] {
      const Values results = live.empty() ? Values() : Choose(condition, yes, no);
      for (size_t i = 0; i < live.size(); ++i) {
        importer_.Define(scope, live[i], {results[i], yes.declared[i]});
      }
    });
    if (scope.depth == 0 && end > first + 1) NameUsualCase(scope, condition, first, end);
  }

  // So that Find knows the values in between too.
  void NameUsualCase(const OnnxScope& scope, const Dim& condition, int first, int end) {
    const bool holds = UsuallyHolds(condition);
    Case usual(scope, condition, holds, first);
    usual.scope.depth = 0;
    AddChecks(usual.scope, first, end,
              {holds ? condition : 1 - condition, "this value has another rank at these sizes"});
    Add(usual.scope, first, end);
  }

  int Assume(OnnxScope& scope, const OpenCondition& open, std::optional<bool> preferred, int node,
             int end) {
    const std::string text = open.condition.ToString();
    const auto earlier = cases_.assumed_.find(text);
    const bool holds = preferred.value_or(
        earlier != cases_.assumed_.end() ? earlier->second : UsuallyHolds(open.condition));
    if (cases_.trial_depth_ == 0) {
      const Dim assumption = holds ? open.condition : 1 - open.condition;
      cases_.assumed_[text] = holds;
      importer_.Rely(assumption);
      AddChecks(scope, node, nodes_.size(),
                {assumption, Text(open.otherwise, "; load the model with such inputs, or fix ",
                                  absl::StrJoin(assumption.Names(), " and "),
                                  " with LoadOptions::dims or --dim")});
    }
    const Override facts(scope.facts, scope.facts);
    scope.facts[text] = holds;
    return Step(scope, node, end);
  }

  // The outputs get the check too, since they may depend on no more than the node's shapes.
  void AddChecks(OnnxScope& scope, int first, int end, const SizeCheck& check) const {
    std::set<std::string> affected;
    for (int node = first; node < end; ++node) {
      const auto is_affected = [&](const std::string& name) { return affected.contains(name); };
      if (node > first && std::ranges::none_of(ReadsOf(nodes_[node]), is_affected)) continue;
      for (const std::string& name : nodes_[node].output()) {
        affected.insert(name);
        if (node == first || outputs_.contains(name)) scope.checks.emplace(name, check);
      }
    }
  }

  SizeCases& cases_;
  NodeImporter& importer_;
  const OnnxNodes& nodes_;
  const Outputs& outputs_;
  absl::flat_hash_map<std::string, int> last_reader_;
  int indexed_ = 0;  // The nodes before it are in last_reader_.
};

void SizeCases::AddNodes(OnnxScope& scope, const OnnxNodes& nodes, const Outputs& outputs) {
  Sequence(*this, nodes, outputs).Add(scope, 0, nodes.size());
}

}  // namespace pullback::internal
