#include "train/stepper.h"

#include <cstring>

#include "graph/function.h"
#include "graph/stateful.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/slice.h"
#include "train/optimizer_step.h"

namespace pullback::internal {
namespace {

// x, unless the loss or a gradient is not finite. A sum shows that, and fuses with what it sums.
Value IfFinite(Value x, Value loss, const Values& gradients) {
  Value total = Cast(Reshape(loss, {}), kFloat64);
  for (const Value gradient : gradients) total += CastIfNeeded(Sum(gradient), kFloat64);
  return Check(x, IsFinite(total), "the loss or a gradient is not finite");
}

Program CompileForTraining(const Graph& graph, const Values& outputs, CompileOptions options) {
  options.training = options.training.value_or(true);
  return Unwrap(Compile(graph, outputs, options));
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
    program_ = CompileForTraining(training.graph, {step}, options);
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
  Summing(TrainingGraph& training, size_t index, const CompileOptions& options, const Team& team)
      : state_(training.graph.state()),
        inputs_(training.graph.inputs()),
        terms_(training.terms[index]),
        team_(team) {
    const Goal& goal = training.goals[index];
    training.AddFor(goal, [&] {
      const Values parameters = ChosenParameters(goal.loss, goal.options);
      statistics_ = UpdatedNames(ExtractFunction(training.graph.builder(), {&goal.loss, 1}).nodes);
      CompileDenominators(training.graph, parameters, options);
      CompileGradients(training.graph, goal, parameters, options);
      sums_.emplace(parameters);
    });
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
  void CompileDenominators(Graph& graph, const Values& parameters, const CompileOptions& options) {
    Values denominators = {graph.Full({}, 0, kFloat64)};  // A program needs an output.
    for (const LossTerm& term : terms_) {
      denominators.push_back(term.denominator.ok() ? term.denominator : denominators[0]);
    }
    const std::vector<bool> live = FindLive(graph.builder().nodes(), IdsOf(denominators));
    Require(std::ranges::none_of(parameters,
                                 [&](Value parameter) { return live[parameter.id().node]; }),
            "weights that depend on parameters cannot be summed over minibatches");
    denominators_ = CompileForTraining(graph, denominators, options);
  }

  // The scales are the minibatch's share of the examples, and then what each term counts for.
  void CompileGradients(Graph& graph, const Goal& goal, const Values& parameters,
                        const CompileOptions& options) {
    const auto input = [&](const std::string& name, const Type& type) {
      return graph.Input(Text(kOptimizerScope, "/", name), type.dtype, type.shape);
    };
    scales_ = input("scales", {kFloat64, {1 + terms_.size()}});
    const Value share = Select(scales_, 0, 0);
    Value loss = share * Cast(Reshape(goal.loss, {}), kFloat64);
    for (int64_t k = 1; const LossTerm& term : terms_) {
      loss += (Select(scales_, 0, k++) - share) * term.contribution;
    }

    Values first = Grad(loss, parameters);
    Values later;
    for (size_t i = 0; i < parameters.size(); ++i) {
      given_sums_.push_back(input("sum/" + LeafName(NodeOf(parameters[i])), TypeOf(parameters[i])));
      later.push_back(given_sums_[i] + first[i]);
    }
    const Value checked = IfFinite(loss, loss, first);
    first.push_back(checked);
    later.push_back(checked);
    first_ = CompileForTraining(graph, first, options);
    later_ = CompileForTraining(graph, later, options);
    update_ = CompileForTraining(
        graph,
        {WithUpdates(graph.Full({}, 0, kFloat64),
                     OptimizerStep(goal.optimizer, goal.options, parameters, given_sums_))},
        options);
  }

  std::vector<Feed> WithSums(std::vector<Feed> feeds) const {
    for (size_t i = 0; i < given_sums_.size(); ++i) {
      feeds.emplace_back(given_sums_[i], sums_->parts[i]);
    }
    return feeds;
  }

  // The number of examples, and then each term's denominator.
  std::vector<double> SizesOf(const Examples& examples) {
    RequireOk(examples.arrays.status());
    state_.set_step(examples.random_step);
    std::vector<double> sizes;
    for (const Tensor& size : Unwrap(denominators_->Run(FeedsFor(inputs_, *examples.arrays)))) {
      sizes.push_back(size.item());
    }
    sizes[0] = static_cast<double>(examples.count);
    return sizes;
  }

  double AddGradients(const Examples& examples, std::vector<double> scales,
                      const std::vector<double>& totals, bool is_first) {
    scales[0] /= totals[0];
    for (size_t k = 1; k < scales.size(); ++k) {
      scales[k] = TermWeight(terms_[k - 1], scales[k], totals[k]);
    }
    std::vector<Feed> feeds = FeedsFor(inputs_, *examples.arrays);
    feeds.emplace_back(scales_, scales);
    double loss = 0;
    std::vector<MutableTensorView> outputs = sums_->parts;
    outputs.emplace_back(&loss);
    state_.set_step(examples.random_step);
    RequireOk(is_first ? first_->RunInto(feeds, outputs)
                       : later_->RunInto(WithSums(feeds), outputs));
    return loss;
  }

  double StepOrThrow(const std::vector<Examples>& own) {
    std::vector<std::vector<double>> sizes;
    std::vector<double> own_totals(1 + terms_.size());
    absl::Status status = CatchErrors([&] {
      for (const Examples& examples : own) {
        std::ranges::transform(own_totals, sizes.emplace_back(SizesOf(examples)),
                               own_totals.begin(), std::plus());
      }
    });
    const std::vector<double> totals = team_.SumUnlessFailed(own_totals, status);

    double loss = 0;
    if (own.empty()) sums_->Clear();
    status = CatchErrors([&] {
      for (size_t i = 0; i < own.size(); ++i) {
        loss += AddGradients(own[i], sizes[i], totals, i == 0);
      }
    });
    loss = team_.SumUnlessFailed({loss}, status)[0];
    for (auto& [dtype, whole] : sums_->wholes) team_.Sum(whole);
    team_.Average(state_, statistics_, own_totals[0] / totals[0]);
    RequireOk(update_->Run(WithSums({})).status());
    return loss;
  }

  State state_;
  std::vector<NamedValue> inputs_;
  const std::vector<LossTerm>& terms_;
  Team team_;
  std::vector<std::string> statistics_;  // The variables that the forward pass updates.
  Value scales_;
  Values given_sums_;
  std::optional<Bundle> sums_;
  std::optional<Program> denominators_;
  std::optional<Program> first_;  // For a rank's first minibatch, and the next for its others.
  std::optional<Program> later_;
  std::optional<Program> update_;
};

}  // namespace

std::unique_ptr<Stepper> FusedStepper(TrainingGraph& training, size_t goal,
                                      const CompileOptions& options) {
  return std::make_unique<Fused>(training, training.goals[goal], options);
}

std::unique_ptr<Stepper> SummingStepper(TrainingGraph& training, size_t goal,
                                        const CompileOptions& options, const Team& team) {
  return std::make_unique<Summing>(training, goal, options, team);
}

}  // namespace pullback::internal
