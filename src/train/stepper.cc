#include "train/stepper.h"

#include "autodiff/path.h"
#include "graph/stateful.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/reduce.h"
#include "train/gradient_exchange.h"
#include "train/optimizer_step.h"
#include "train/passes.h"

namespace pullback::internal {
namespace {

// The float64 `loss`, with the optimizer's updates, unless it or a gradient is not finite. A sum
// shows that, and fuses with what it sums. The optimizer waits for the answer, and can then write
// the state in place.
Value CheckedStep(const Goal& goal, Value loss, const Values& parameters, Values gradients) {
  Value total = loss;
  for (const Value gradient : gradients) total += CastIfNeeded(Sum(gradient), kFloat64);
  loss = Check(loss, IsFinite(total), "the loss or a gradient is not finite");
  for (Value& gradient : gradients) gradient = Apply("After", {gradient, loss});
  return WithUpdates(loss, OptimizerStep(goal.optimizer, goal.options, parameters, gradients));
}

class Fused : public Stepper {
 public:
  Fused(TrainingGraph& training, const Goal& goal, RunQueue& runs)
      : state_(training.graph.state()), inputs_(training.graph.inputs()), runs_(runs) {
    training.AddFor(goal, [&] {
      const Values parameters = ChosenParameters(goal.loss, goal.options);
      const Values gradients = Grad(goal.loss, parameters);
      program_ = &runs.Compile(
          CheckedStep(goal, Cast(Reshape(goal.loss, {}), kFloat64), parameters, gradients));
    });
  }

  void Start(const std::vector<Examples>& own, double& loss) override {
    RequireOk(own[0].arrays.status());
    state_.set_step(own[0].random_step);
    runs_.Enqueue(*program_, FeedsFor(inputs_, *own[0].arrays), &loss);
  }

 private:
  State state_;
  std::vector<NamedValue> inputs_;
  RunQueue& runs_;
  const Program* program_ = nullptr;
};

// The variables that each minibatch updates, with a copy of them from before the step.
class Statistics {
 public:
  Statistics(const Graph& graph, const std::vector<Update>& updates, RunQueue& runs)
      : state_(graph.state()), transients_(state_), runs_(runs) {
    Builder& builder = graph.builder();
    in_step_ = transients_.Hold(AddTransient(builder, {kInt32}));
    std::vector<Update> copying = {{in_step_, OnesLike(in_step_)}};
    for (const auto& [target, value] : updates) {
      const Value copy = transients_.Hold(AddTransient(builder, TypeOf(target)));
      copying.push_back({copy, target});
      names_.push_back(LeafName(NodeOf(target)));
      copies_.push_back(LeafName(NodeOf(copy)));
    }
    begin_ = &runs.Compile(WithUpdates(Full(builder, {kFloat64}, 0), copying));
  }

  const std::vector<std::string>& names() const { return names_; }
  void BeginStep() { runs_.Enqueue(*begin_, {}); }
  Update EndOfStep() const { return {in_step_, ZerosLike(in_step_)}; }

  void Undo() {
    if (Unwrap(state_.Get(LeafName(NodeOf(in_step_)))).item() == 0) return;
    for (size_t i = 0; i < names_.size(); ++i) {
      RequireOk(state_.Set(names_[i], Unwrap(state_.Get(copies_[i]))));
    }
  }

 private:
  State state_;
  Transients transients_;
  RunQueue& runs_;
  Value in_step_;
  std::vector<std::string> names_;
  std::vector<std::string> copies_;
  const Program* begin_ = nullptr;
};

// Its sums stay in the state, so alone it never has to wait for a run.
class Summing : public Stepper {
 public:
  Summing(TrainingGraph& training, const Goal& goal, RunQueue& runs, int64_t accumulate,
          const Team& team)
      : state_(training.graph.state()), transients_(state_), runs_(runs), team_(team) {
    training.AddFor(goal, [&] { Prepare(training.graph, goal, accumulate > 1); });
  }

  void Start(const std::vector<Examples>& own, double& loss) override {
    const int64_t shared_random_step = state_.step();
    std::vector<Feed> feeds = passes_->Feeds();
    if (exchange_) {
      RunPassesTogether(own);
      exchange_->AddFeeds(feeds);
    } else {
      for (size_t pass = 0; pass <= passes_->last(); ++pass) StartPass(pass, own);
    }
    state_.set_step(shared_random_step);
    runs_.Enqueue(*update_, std::move(feeds), &loss);
    if (exchange_) runs_.Flush();  // So that all ranks fail at the same point.
  }

  void Undo() override {
    if (statistics_) statistics_->Undo();
  }

 private:
  void Prepare(const Graph& graph, const Goal& goal, bool accumulates) {
    const Values parameters = ChosenParameters(goal.loss, goal.options);
    RequireUsed(graph.builder(), goal.loss, parameters, "");
    SplitBatch split = SplitOverMinibatches({goal.loss}, {}, *runs_.options().training);
    Require(split.mixing.empty(),
            "several minibatches or ranks cannot give the loss of one batch, since ", split.mixing,
            "; take one larger minibatch in each step",
            split.has_fixed_size ? ", or give the examples' axis a name in place of a size" : "");
    auto [terms, gradients] = Differentiate(split, parameters);

    Values own_sums;
    for (size_t i = 0; accumulates && i < parameters.size(); ++i) {
      own_sums.push_back(transients_.Hold(AddTransient(graph.builder(), TypeOf(parameters[i]))));
    }
    if (team_.size() > 1) exchange_.emplace(goal.loss, parameters, team_, runs_.options());
    for (size_t i = 0; const Value sum : exchange_ ? exchange_->sums() : own_sums) {
      gradients[i++] += sum;
    }

    std::vector<Update> updates = split.updates;
    if (!split.updates_by_minibatch.empty()) {
      updates.push_back(statistics_.emplace(graph, split.updates_by_minibatch, runs_).EndOfStep());
    }
    const Value step =
        WithUpdates(CheckedStep(goal, split.losses[0], parameters, gradients), updates);
    Values in_last_pass = terms;
    for (const Update& update : split.updates_by_minibatch) in_last_pass.push_back(update.value);
    passes_.emplace(graph, split, Values{step}, in_last_pass);
    CompilePasses(split, std::move(terms), own_sums);
    update_ = &runs_.Compile(step);
  }

  void CompilePasses(const SplitBatch& split, Values terms, const Values& own_sums) {
    for (size_t pass = 0; pass < passes_->last(); ++pass) {
      adding_.push_back(&runs_.Compile(passes_->Adding(pass)));
    }
    const Value last = WithUpdates(passes_->Adding(passes_->last()), split.updates_by_minibatch);
    std::vector<Update> additions;
    for (size_t i = 0; i < own_sums.size(); ++i) {
      terms[i] = passes_->Added(own_sums[i], terms[i]);
      additions.push_back({own_sums[i], terms[i]});
    }
    if (!additions.empty()) adding_.push_back(&runs_.Compile(WithUpdates(last, additions)));
    if (exchange_) sending_ = &runs_.Compile(last, exchange_->Sending(terms));
  }

  void StartPass(size_t pass, const std::vector<Examples>& own) {
    if (pass == 0 && statistics_) statistics_->BeginStep();
    for (const Examples& examples : own) {
      RequireOk(examples.arrays.status());
      state_.set_step(examples.random_step);
      std::vector<Feed> feeds =
          passes_->Feeds(*examples.arrays, &examples == own.data(), team_.rank());
      if (exchange_ && pass == passes_->last() && &examples == &own.back()) {
        runs_.Enqueue(*sending_, std::move(feeds), nullptr, exchange_->outputs());
      } else {
        runs_.Enqueue(*adding_[pass], std::move(feeds));
      }
    }
  }

  void RunPassesTogether(const std::vector<Examples>& own) {
    double count = 0;
    for (const Examples& examples : own) count += static_cast<double>(examples.count);
    if (own.empty()) exchange_->FillWithZeros();
    double count_of_all = 0;
    for (size_t pass = 0; pass <= passes_->last(); ++pass) {
      absl::Status status;
      const auto run = [&] {
        status = CatchErrors([&] {
          StartPass(pass, own);
          runs_.Flush();
        });
      };
      pass == passes_->last() ? exchange_->Sum(run) : run();
      count_of_all = passes_->SumOverRanks(pass, team_, count, status);
    }
    if (statistics_) team_.Average(state_, statistics_->names(), count / count_of_all);
  }

  State state_;
  Transients transients_;
  RunQueue& runs_;
  Team team_;
  std::optional<GradientExchange> exchange_;
  std::optional<Statistics> statistics_;
  std::optional<Passes> passes_;
  std::vector<const Program*> adding_;  // For each pass.
  const Program* sending_ = nullptr;    // In their place, for a rank's last minibatch of the last.
  const Program* update_ = nullptr;
};

}  // namespace

std::unique_ptr<Stepper> FusedStepper(TrainingGraph& training, const Goal& goal, RunQueue& runs) {
  return std::make_unique<Fused>(training, goal, runs);
}

std::unique_ptr<Stepper> SummingStepper(TrainingGraph& training, const Goal& goal, RunQueue& runs,
                                        int64_t accumulate, const Team& team) {
  return std::make_unique<Summing>(training, goal, runs, accumulate, team);
}

}  // namespace pullback::internal
