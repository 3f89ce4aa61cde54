#include "pullback/train.h"

#include <cmath>

#include "graph/state_store.h"
#include "graph/stateful.h"
#include "train/data_order.h"
#include "train/event_log.h"
#include "train/prefetcher.h"
#include "train/progress.h"
#include "train/resume.h"
#include "train/signals.h"
#include "train/stepper.h"
#include "train/validation.h"

namespace pullback {
namespace internal {
namespace {

using Clock = std::chrono::steady_clock;

// A GPU idles for a moment whenever the host waits for it.
constexpr int64_t kFewestRunsBetweenWaits = 32;
constexpr std::chrono::milliseconds kLeastTimeBetweenWaits{100};

void RequireValid(const Dataset& data, const TrainOptions& options) {
  Require(data.size > 0 && data.read, "the dataset needs some examples and a way to read them");
  Require(options.epochs >= 0 && options.batch.size > 0 && options.accumulate > 0 &&
              options.average_every.value_or(1) > 0 &&
              options.checkpoints.every_steps.value_or(1) > 0 &&
              options.monitor.patience.value_or(1) > 0,
          "the numbers of epochs, examples and steps must be positive");
  Require(options.validation || options.metrics.empty(), "metrics need a validation set");
}

// Only the first rank reads and writes files. Whatever one rank decides or fails at, all learn.
class Trainer {
 public:
  Trainer(const Graph& graph, const std::vector<Goal>& goals, const Dataset& data,
          const TrainOptions& options)
      : data_(data),
        options_(options),
        team_(options.communicator),
        state_(graph.state()),
        progress_(options.show_progress && team_.rank() == 0, options.epochs) {
    team_.Agree(CatchErrors([&] { Prepare(graph, goals); }));
    OnFirstRank([&] { OpenFiles(); });
    const Position own = position_;
    std::string text = position_.ToText();
    team_.Share(text);
    position_ = Position::FromText(text);
    team_.Agree(CatchErrors([&] { RequireSamePlan(own, position_, "the first rank"); }));
    team_.Share(state_);
  }

  std::vector<TrainReport> Run() {
    while (position_.epoch < options_.epochs && !position_.IsOutOfPatience(options_.monitor) &&
           RunEpoch()) {
    }
    if (options_.monitor.patience && position_.best_epoch > 0) {
      OnFirstRank(
          [&] { RequireOk(state_.CopyFrom(best_ ? *best_ : checkpoints_->ReadBest().state)); });
      team_.Share(state_);
    }
    return position_.history;
  }

 private:
  void OnFirstRank(absl::FunctionRef<void()> action) const {
    team_.Agree(team_.rank() == 0 ? CatchErrors(action) : absl::OkStatus());
  }

  void Prepare(const Graph& graph, const std::vector<Goal>& goals) {
    RequireValid(data_, options_);
    TrainingGraph& training = training_.emplace(graph, goals, options_.metrics);
    CompileOptions compile = team_.OnOwnDevice(options_.compile);
    compile.training = compile.training.value_or(true);
    training.AddFor(training.goals[0], [&] { runs_.emplace(training.graph, compile); });
    const Team summing = options_.average_every ? Team() : team_;
    for (const Goal& goal : training.goals) {
      steppers_.push_back(
          options_.accumulate * summing.size() == 1
              ? FusedStepper(training, goal, *runs_)
              : SummingStepper(training, goal, *runs_, options_.accumulate, summing));
    }
    // An earlier run on this state may have left its moments.
    for (const auto& [name, value] : training.graph.variables()) {
      if (IsOptimizerState(name)) {
        RequireOk(state_.Set(name, Tensor(value.dtype(), ToExtents(value.shape()))));
      }
    }
    if (options_.validation) validator_.emplace(training, compile);
    monitored_ = options_.monitor.score.empty() ? (validator_ ? "validation/" : "") + goals[0].name
                                                : options_.monitor.score;
    const auto is_monitored = [&](const auto& named) {
      return validator_ && "validation/" + named.name == monitored_;
    };
    Require(std::ranges::count(goals, monitored_, &Goal::name) > 0 ||
                std::ranges::any_of(goals, is_monitored) ||
                std::ranges::any_of(options_.metrics, is_monitored),
            "there is no score \"", monitored_, "\" to monitor");

    const BatchOptions& batch = options_.batch;
    position_ = {.graph_fingerprint = training.fingerprint,
                 .data_order = Text(data_.size, " examples in minibatches of ", batch.size,
                                    batch.shuffle ? Text(", shuffled by seed ", batch.seed) : "",
                                    batch.largest_first ? ", largest first" : ""),
                 .random_step = state_.step(),
                 .loss_sums = std::vector<double>(goals.size())};
    if (!options_.checkpoints.folder.empty() && options_.checkpoints.save_on_signal) {
      signals_.emplace();
    }
  }

  void OpenFiles() {
    if (!options_.checkpoints.folder.empty()) {
      position_ = Resume({*training_, data_, MinibatchesOf(0), options_}, position_,
                         checkpoints_.emplace(options_.checkpoints),
                         [&](const std::string& line) { progress_.Say(line); });
      saved_step_ = position_.step;
    }
    if (!options_.tensorboard.empty()) events_.emplace(options_.tensorboard, position_.step + 1);
  }

  std::vector<Minibatch> MinibatchesOf(int64_t epoch) const {
    std::vector<Minibatch> batches = OrderMinibatches(data_, options_.batch, epoch);
    if (training_->keeps_statistics) EvenOut(batches, data_, options_.batch);
    return batches;
  }

  // Minibatches are dealt out to the ranks in turn.
  bool IsOwn(int64_t index) const {
    return (index - position_.minibatch) % team_.size() == team_.rank();
  }

  // False if a callback ends training.
  bool RunEpoch() {
    const std::vector<Minibatch> batches = MinibatchesOf(position_.epoch);
    std::vector<Minibatch> own;
    std::vector<int64_t> indices;
    for (int64_t index = position_.minibatch; index < std::ssize(batches); ++index) {
      if (IsOwn(index)) own.push_back(batches[indices.emplace_back(index)]);
    }
    // The first epoch's examples are checksummed as they are read, off the thread of the steps.
    checksums_.assign(batches.size(), 0);
    const Dataset data = {data_.size,
                          [&, next = indices.begin()](const Minibatch& examples) mutable {
                            const int64_t index = *next++;
                            absl::StatusOr<NamedTensors> arrays = data_.read(examples);
                            if (arrays.ok()) {
                              checksums_[index] = ChecksumOfMinibatch(*training_, index, *arrays);
                            }
                            return arrays;
                          }};
    const bool notes_examples = position_.provenance && position_.epoch == 0;
    Prefetcher prefetcher(notes_examples ? data : data_, std::move(own), 2 * options_.accumulate);
    while (position_.minibatch < std::ssize(batches)) {
      const TrainReport report = RunRound(batches, prefetcher);
      progress_.ShowStep(
          report, static_cast<double>(position_.minibatch) / static_cast<double>(batches.size()));
      if (!GoOn(!options_.on_step || options_.on_step(report), false)) return false;
    }
    return FinishEpoch(std::ssize(batches));
  }

  // What some steps add up to, on one rank or on all.
  struct Tally {
    std::vector<double> losses;  // For each goal, times the examples of each step.
    double examples = 0;
    uint32_t checksum = 0;
    bool has_first_step = false;
  };

  // One step of each goal, which a GPU may still be working on.
  struct Step {
    int64_t end = 0;  // The minibatch after its last.
    std::vector<double> losses;
    double examples = 0;
    uint32_t checksum = 0;
    // How many runs have finished once its first goal has, and once all have.
    int64_t runs_to_first_goal = std::numeric_limits<int64_t>::max();
    int64_t runs_to_end = std::numeric_limits<int64_t>::max();
  };

  void StartStep(const std::vector<Minibatch>& batches, Prefetcher& prefetcher,
                 std::deque<Step>& steps) {
    const int64_t first = steps.empty() ? position_.minibatch : steps.back().end;
    Step& step = steps.emplace_back();
    step.end = std::min(std::ssize(batches), first + team_.size() * options_.accumulate);
    step.losses.resize(steppers_.size());
    std::vector<Examples> own;
    for (int64_t index = first; index < step.end; ++index) {
      if (!IsOwn(index)) continue;
      own.push_back({prefetcher.Next(), std::ssize(batches[index]), position_.random_step + index});
      step.examples += static_cast<double>(own.back().count);
      step.checksum += checksums_[index];
    }
    for (size_t goal = 0; goal < steppers_.size() && !(own.empty() && options_.average_every);
         ++goal) {
      state_.set_step(position_.random_step + first);
      steppers_[goal]->Start(own, step.losses[goal]);
      if (goal == 0) step.runs_to_first_goal = runs_->started();
    }
    step.runs_to_end = runs_->started();
  }

  void FinishStep(const Step& step, Tally& tally) {
    tally.losses.resize(steppers_.size());
    for (size_t goal = 0; goal < steppers_.size(); ++goal) {
      tally.losses[goal] += step.examples * step.losses[goal];
    }
    tally.examples += step.examples;
    tally.checksum += step.checksum;
    tally.has_first_step |= position_.step++ == 0;
    position_.minibatch = step.end;
  }

  // Whether to start another step before waiting for those of the round. Alone, the host runs ahead
  // of a GPU until something needs their results.
  bool RoundGoesOn(int64_t steps, Clock::time_point start) const {
    if (options_.average_every) return steps < *options_.average_every;
    return runs_->defers() && team_.size() == 1 && !options_.on_step && !IsInterrupted() &&
           !IsSaveDue(position_.step + steps) &&
           (runs_->started() - runs_->finished() < kFewestRunsBetweenWaits ||
            Clock::now() - start < kLeastTimeBetweenWaits);
  }

  // The steps after which the host knows their losses, and all ranks have the same state again.
  TrainReport RunRound(const std::vector<Minibatch>& batches, Prefetcher& prefetcher) {
    std::deque<Step> steps;
    const absl::Status starting = CatchErrors([&, start = Clock::now()] {
      do {
        StartStep(batches, prefetcher, steps);
      } while (steps.back().end < std::ssize(batches) && RoundGoesOn(std::ssize(steps), start));
    });
    absl::Status status = CatchErrors([&] { runs_->Flush(); });
    status.Update(starting);

    Tally own;
    while (!steps.empty() && steps[0].runs_to_end <= runs_->finished()) {
      FinishStep(steps[0], own);
      steps.pop_front();
      if (!steps.empty() && !options_.average_every) Record(std::exchange(own, {}));
    }
    if (!status.ok()) {
      status = {status.code(),
                Text("step ", position_.step + 1, ": ", std::string(status.message()))};
      RecoverFromFailure(!steps.empty() && steps[0].runs_to_first_goal <= runs_->finished());
    }
    const Tally all = OverAllRanks(own, status);
    if (options_.average_every) {
      std::vector<std::string> names = UpdatedNames(training_->graph.builder().nodes());
      std::erase_if(names, IsTransient);
      team_.Average(state_, names, own.examples / all.examples);
    }
    return Record(all);
  }

  // A step that fails leaves a state to resume from, unless another goal or rank has gone ahead.
  void RecoverFromFailure(bool a_goal_is_ahead) {
    state_.set_step(position_.random_step + position_.minibatch);
    const absl::Status status = CatchErrors([&] {
      for (const std::unique_ptr<Stepper>& stepper : steppers_) stepper->Undo();
      if (checkpoints_ && !a_goal_is_ahead && !options_.average_every && position_.step > 0) Save();
    });
    if (!status.ok()) progress_.Say(std::string(status.message()));
  }

  Tally OverAllRanks(const Tally& own, const absl::Status& status) const {
    std::vector<double> numbers = own.losses;
    numbers.resize(steppers_.size());
    numbers.insert(numbers.end(), {own.examples, static_cast<double>(own.checksum)});
    numbers = team_.SumUnlessFailed(std::move(numbers), status);
    const auto rest = numbers.end() - 2;
    return {{numbers.begin(), rest},
            rest[0],
            static_cast<uint32_t>(static_cast<uint64_t>(rest[1])),
            own.has_first_step};
  }

  TrainReport Record(const Tally& all) {
    state_.set_step(position_.random_step + position_.minibatch);
    TrainReport report = {position_.epoch + 1, position_.step};
    std::optional<Provenance>& provenance = position_.provenance;
    if (provenance) provenance->examples += all.checksum;
    for (size_t i = 0; const Goal& goal : training_->goals) {
      position_.loss_sums[i] += all.losses[i];
      const double loss = report.scores[goal.name] = all.losses[i++] / all.examples;
      if (provenance && all.has_first_step) provenance->first_losses.push_back(loss);
    }
    if (events_) events_->Add(report.step, "step/", report.scores);
    return report;
  }

  bool FinishEpoch(int64_t minibatches) {
    TrainReport report = {++position_.epoch, position_.step};
    for (size_t i = 0; const Goal& goal : training_->goals) {
      report.scores[goal.name] =
          std::exchange(position_.loss_sums[i++], 0) / static_cast<double>(data_.size);
    }
    position_.minibatch = 0;
    position_.random_step += minibatches;
    OnFirstRank([&] {
      if (validator_) {
        report.scores.merge(Within("validation", [&] {
          return validator_->Score(*options_.validation, options_.batch.size);
        }));
      }
      position_.history.push_back(report);
      if (IsBest(report)) KeepAsBest();
      if (events_) events_->Add(report.step, "epoch/", report.scores);
      progress_.ShowEpoch(report);
    });
    std::string text = position_.ToText();
    team_.Share(text);
    if (team_.rank() != 0) position_ = Position::FromText(text);
    state_.set_step(position_.random_step);
    return GoOn(!options_.on_epoch || options_.on_epoch(position_.history.back()), true);
  }

  bool IsBest(const TrainReport& report) const {
    const double score = report.scores.at(monitored_);
    if (position_.best_epoch == 0) return !std::isnan(score);
    const Scores& best = position_.history[position_.best_epoch - 1].scores;
    return !best.contains(monitored_) ||
           (options_.monitor.higher_is_better ? score > best.at(monitored_)
                                              : score < best.at(monitored_));
  }

  void KeepAsBest() {
    position_.best_epoch = position_.epoch;
    if (checkpoints_) {
      checkpoints_->SaveBest(state_, position_);
    } else if (options_.monitor.patience) {
      best_ = Unwrap(state_.Clone());
    }
  }

  void Save() {
    if (events_) events_->Flush();
    if (checkpoints_) checkpoints_->SaveLatest(state_, position_);
    saved_step_ = position_.step;
    saved_at_ = Clock::now();
  }

  bool IsInterrupted() const { return signals_ && SignalNote::Noted(); }

  bool IsSaveDue(int64_t step) const {
    const CheckpointOptions& when = options_.checkpoints;
    return (when.every_steps && step / *when.every_steps > saved_step_ / *when.every_steps) ||
           std::chrono::duration<double>(Clock::now() - saved_at_).count() >= when.every_seconds;
  }

  // Saves a checkpoint if one is due, or if training is about to stop.
  bool GoOn(bool wanted, bool ends_epoch) {
    const bool due = team_.rank() == 0 && (ends_epoch || IsSaveDue(position_.step));
    const std::vector<double> votes = team_.SumUnlessFailed(
        {wanted ? 0.0 : 1.0, IsInterrupted() ? 1.0 : 0.0, due ? 1.0 : 0.0}, absl::OkStatus());
    if (votes[0] + votes[1] + votes[2] > 0) OnFirstRank([&] { Save(); });
    if (votes[1] > 0) {
      throw Error(Text("interrupted after step ", position_.step, "; training will resume from ",
                       options_.checkpoints.folder.string()),
                  absl::StatusCode::kCancelled);
    }
    return votes[0] == 0;
  }

  const Dataset& data_;
  const TrainOptions& options_;
  Team team_;
  State state_;
  Progress progress_;
  std::optional<TrainingGraph> training_;
  std::optional<RunQueue> runs_;
  std::vector<std::unique_ptr<Stepper>> steppers_;
  std::optional<Validator> validator_;
  std::optional<SignalNote> signals_;
  std::optional<CheckpointFolder> checkpoints_;
  std::optional<EventLog> events_;
  std::optional<State> best_;
  std::string monitored_;
  Position position_;
  std::vector<uint32_t> checksums_;  // For each minibatch of this epoch, or 0 if none is needed.
  int64_t saved_step_ = 0;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace
}  // namespace internal

absl::StatusOr<std::vector<TrainReport>> Train(const Graph& graph, const std::vector<Goal>& goals,
                                               const Dataset& data, const TrainOptions& options) {
  return internal::CatchErrors(
      [&] { return internal::Trainer(graph, goals, data, options).Run(); });
}

}  // namespace pullback
