#include "train/stepper.h"

#include <cstring>

#include "autodiff/path.h"
#include "graph/stateful.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/reduce.h"
#include "train/optimizer_step.h"
#include "train/passes.h"

namespace pullback::internal {
namespace {

// x, unless the loss or a gradient is not finite. A sum shows that, and fuses with what it sums.
Value IfFinite(Value x, Value loss, const Values& gradients) {
  Value total = Cast(Reshape(loss, {}), kFloat64);
  for (const Value gradient : gradients) total += CastIfNeeded(Sum(gradient), kFloat64);
  return Check(x, IsFinite(total), "the loss or a gradient is not finite");
}

CompileOptions ForTraining(CompileOptions options) {
  options.training = options.training.value_or(true);
  return options;
}

class Fused : public Stepper {
 public:
  Fused(TrainingGraph& training, const Goal& goal, const CompileOptions& options)
      : state_(training.graph.state()), inputs_(training.graph.inputs()) {
    Value step;
    training.AddFor(goal, [&] {
      const Values parameters = ChosenParameters(goal.loss, goal.options);
      const Values gradients = Grad(goal.loss, parameters);
      step = WithUpdates(IfFinite(Cast(Reshape(goal.loss, {}), kFloat64), goal.loss, gradients),
                         OptimizerStep(goal.optimizer, goal.options, parameters, gradients));
    });
    program_ = Unwrap(Compile(training.graph, {step}, options));
  }

  double Step(const std::vector<Examples>& own) override {
    RequireOk(own[0].arrays.status());
    state_.set_step(own[0].random_step);
    double loss = 0;
    RequireOk(program_->RunInto(FeedsFor(inputs_, *own[0].arrays), {&loss}));
    return loss;
  }

 private:
  State state_;
  std::vector<NamedValue> inputs_;
  std::optional<Program> program_;
};

// Arrays side by side, so that all those of one dtype are sent at once.
class Bundle {
 public:
  explicit Bundle(const Values& like) {
    std::map<DType, int64_t> sizes;
    for (const Value value : like) sizes[value.dtype()] += ElementCount(value.shape()).size();
    for (auto& [dtype, size] : sizes) {
      wholes.try_emplace(dtype, dtype, Extents{std::exchange(size, 0)});
    }
    for (const Value value : like) {
      const Extents shape = ToExtents(value.shape());
      int64_t& offset = sizes[value.dtype()];
      parts.emplace_back(
          value.dtype(),
          static_cast<std::byte*>(wholes[value.dtype()].data()) + offset * SizeOf(value.dtype()),
          shape, RowMajorStrides(shape));
      offset += ElementCount(shape);
    }
  }

  void Clear() {
    for (auto& [dtype, whole] : wholes) std::memset(whole.data(), 0, whole.byte_size());
  }

  std::map<DType, Tensor> wholes;
  std::vector<MutableTensorView> parts;
};

class Summing : public Stepper {
 public:
  Summing(TrainingGraph& training, const Goal& goal, const CompileOptions& options,
          const Team& team)
      : state_(training.graph.state()), team_(team) {
    training.AddFor(goal, [&] { Prepare(training.graph, goal, options); });
  }

  double Step(const std::vector<Examples>& own) override {
    NamedTensors before;
    for (const std::string& name : statistics_) before.emplace(name, Unwrap(state_.Get(name)));
    try {
      return StepOrThrow(own);
    } catch (const Error&) {
      for (const auto& [name, tensor] : before) RequireOk(state_.Set(name, tensor));
      throw;
    }
  }

 private:
  void Prepare(Graph& graph, const Goal& goal, const CompileOptions& options) {
    const Values parameters = ChosenParameters(goal.loss, goal.options);
    RequireUsed(graph.builder(), goal.loss, parameters, "");
    SplitBatch split = SplitOverMinibatches({goal.loss}, {}, options.training.value_or(true));
    Require(split.mixing.empty(),
            "several minibatches or ranks cannot give the loss of one batch, since ", split.mixing,
            "; take one larger minibatch in each step",
            split.has_fixed_size ? ", or give the examples' axis a name in place of a size" : "");
    auto [first, whole] = Differentiate(split, parameters);
    Values later;
    for (size_t i = 0; i < parameters.size(); ++i) {
      given_sums_.push_back(
          graph.Input(Text(kOptimizerScope, "/sum/", LeafName(NodeOf(parameters[i]))),
                      parameters[i].dtype(), parameters[i].shape()));
      later.push_back(given_sums_[i] + first[i]);
      whole[i] += given_sums_[i];
    }
    sums_.emplace(parameters);

    std::vector<Update> updates = OptimizerStep(goal.optimizer, goal.options, parameters, whole);
    updates.insert(updates.end(), split.updates.begin(), split.updates.end());
    const Value step = WithUpdates(IfFinite(split.losses[0], split.losses[0], whole), updates);
    Values in_last_pass = first;
    for (const auto& [target, value] : split.updates_by_minibatch) {
      statistics_.push_back(LeafName(NodeOf(target)));
      in_last_pass.push_back(value);
    }
    passes_.emplace(graph, split, Values{step}, in_last_pass, options);
    first.push_back(WithUpdates(passes_->last_parts(), split.updates_by_minibatch));
    later.push_back(first.back());
    first_ = Unwrap(Compile(graph, first, options));
    later_ = Unwrap(Compile(graph, later, options));
    update_ = Unwrap(Compile(graph, {step}, options));
  }

  std::vector<Feed> WithSums(std::vector<Feed> feeds) const {
    for (size_t i = 0; i < given_sums_.size(); ++i) {
      feeds.emplace_back(given_sums_[i], sums_->parts[i]);
    }
    return feeds;
  }

  void AddGradients(const std::vector<Feed>& feeds, bool is_first) {
    std::vector<double> parts(passes_->totals(passes_->last()).size());
    std::vector<MutableTensorView> outputs = sums_->parts;
    outputs.emplace_back(parts);
    RequireOk(is_first ? first_->RunInto(feeds, outputs)
                       : later_->RunInto(WithSums(feeds), outputs));
    passes_->AddParts(passes_->last(), parts);
  }

  // Returns this rank's share of the examples.
  double RunPass(size_t pass, const std::vector<Examples>& own) {
    double count = 0;
    const absl::Status status = CatchErrors([&] {
      for (const Examples& examples : own) {
        RequireOk(examples.arrays.status());
        state_.set_step(examples.random_step);
        const bool is_first = &examples == own.data();
        const std::vector<Feed> feeds =
            passes_->Feeds(*examples.arrays, is_first && team_.rank() == 0);
        pass == passes_->last() ? AddGradients(feeds, is_first) : passes_->RunEarly(pass, feeds);
        count += static_cast<double>(examples.count);
      }
    });
    const std::span<double> totals = passes_->totals(pass);
    std::vector<double> numbers(totals.begin(), totals.end());
    numbers.push_back(count);
    numbers = team_.SumUnlessFailed(std::move(numbers), status);
    std::copy_n(numbers.begin(), totals.size(), totals.begin());
    return count / numbers.back();
  }

  double StepOrThrow(const std::vector<Examples>& own) {
    const int64_t shared_random_step = state_.step();
    passes_->Clear();
    if (own.empty()) sums_->Clear();
    double share = 0;
    for (size_t pass = 0; pass <= passes_->last(); ++pass) share = RunPass(pass, own);
    for (auto& [dtype, whole] : sums_->wholes) team_.Sum(whole);
    team_.Average(state_, statistics_, share);
    state_.set_step(shared_random_step);
    double loss = 0;
    RequireOk(update_->RunInto(WithSums(passes_->Feeds()), {&loss}));
    return loss;
  }

  State state_;
  Team team_;
  std::vector<std::string> statistics_;  // The variables that each minibatch updates.
  Values given_sums_;
  std::optional<Bundle> sums_;
  std::optional<Passes> passes_;
  std::optional<Program> first_;  // For a rank's first minibatch, and the next for its others.
  std::optional<Program> later_;
  std::optional<Program> update_;
};

}  // namespace

std::unique_ptr<Stepper> FusedStepper(TrainingGraph& training, size_t goal,
                                      const CompileOptions& options) {
  return std::make_unique<Fused>(training, training.goals[goal], ForTraining(options));
}

std::unique_ptr<Stepper> SummingStepper(TrainingGraph& training, size_t goal,
                                        const CompileOptions& options, const Team& team) {
  return std::make_unique<Summing>(training, training.goals[goal], ForTraining(options), team);
}

}  // namespace pullback::internal
