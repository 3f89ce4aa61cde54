#include "train/resume.h"

#include <cmath>

#include "base/philox.h"
#include "graph/function.h"
#include "graph/state_store.h"
#include "train/fingerprint.h"
#include "train/optimizer_step.h"
#include "train/prefetcher.h"

namespace pullback::internal {
namespace {

// A loss has exploded once it has risen from the first step's by this many times that loss, or this
// many times 1 if that is more. Noise and the swings of a GAN stay well below that.
constexpr double kExplosion = 10;

uint32_t ChecksumOfWeights(const State& state) {
  const auto lock = state.store().LockToRead();
  uint32_t sum = Checksum(Text(state.seed()));
  for (const auto& [name, tensor] : state.store().tensors) {
    if (!IsOptimizerState(name)) sum = ChecksumOfWeight(state.store(), name, sum);
  }
  return sum;
}

uint32_t ChecksumOfExamples(const TrainingGraph& training, const Dataset& data,
                            std::span<const Minibatch> batches) {
  Prefetcher prefetcher(data, {batches.begin(), batches.end()}, 2);
  uint32_t sum = 0;
  for (int64_t index = 0; index < std::ssize(batches); ++index) {
    sum += ChecksumOfMinibatch(training, index, Unwrap(prefetcher.Next()));
  }
  return sum;
}

// A schedule is code, so the settings are told by the step that they make for a stand-in parameter.
uint32_t FingerprintOfSettings(Goal goal, uint32_t sum) {
  std::visit(
      [&](auto& optimizer) {
        const Value rate = optimizer.learning_rate.value();
        if (!rate.ok()) return;
        sum = Fingerprint(ExtractFunction(*rate.builder(), {&rate, 1}), sum);
        optimizer.learning_rate = 1;
      },
      goal.optimizer);
  goal.options.parameters = goal.options.frozen = {};
  Graph graph;
  const Value step =
      Minimize(graph.Parameter("w", {}, Zeros(), kFloat64), goal.optimizer, goal.options);
  RequireOk(graph.status());
  return Fingerprint(ExtractFunction(graph.builder(), {&step, 1}), sum);
}

Provenance ProvenanceOf(const NewRun& run) {
  Provenance provenance = {.weights = ChecksumOfWeights(run.training.graph.state())};
  for (const Goal& goal : run.training.goals) {
    provenance.settings = FingerprintOfSettings(goal, provenance.settings);
    for (const Value parameter : ChosenParameters(goal.loss, goal.options)) {
      provenance.parameters += Checksum(Text(goal.name, "/", LeafName(NodeOf(parameter))));
    }
  }
  if (const std::optional<Dataset>& data = run.options.validation; data && data->read) {
    const BatchOptions in_order = {.size = run.options.batch.size, .shuffle = false};
    provenance.validation = Within("validation", [&] {
      return ChecksumOfExamples(run.training, *data, OrderMinibatches(*data, in_order, 0));
    });
  }
  return provenance;
}

// The parameters that the run reads and does not train.
std::set<std::string> FrozenNames(const NewRun& run) {
  const TrainOptions& options = run.options;
  // A callback may change any weights, and going back to the best epoch then needs the old ones.
  const bool may_need_them = options.monitor.patience && (options.on_step || options.on_epoch);
  if (options.checkpoints.save_frozen || may_need_them) return {};
  const std::deque<Node>& nodes = run.training.graph.builder().nodes();
  std::set<std::string> names;
  for (const Node& node : nodes) {
    const bool freezes = node.op->Has(Trait::kFreezes);
    const Node& leaf = freezes ? nodes[node.operands[0].node] : node;
    if (leaf.op->primitive == (freezes ? Primitive::kVariable : Primitive::kParameter)) {
      names.insert(LeafName(leaf));
    }
  }
  for (const std::string& name : UpdatedNames(nodes)) names.erase(name);
  for (const Goal& goal : run.training.goals) {
    for (const Value parameter : ChosenParameters(goal.loss, goal.options)) {
      names.erase(LeafName(NodeOf(parameter)));
    }
  }
  return names;
}

class Resumption {
 public:
  Resumption(const NewRun& run, Position start, CheckpointFolder& folder,
             absl::FunctionRef<void(const std::string&)> say)
      : run_(run), start_(std::move(start)), folder_(folder), say_(say), own_(ProvenanceOf(run)) {
    start_.provenance = own_;
  }

  Position Run() {
    folder_.LeaveOut(run_.training.graph.state(), FrozenNames(run_));
    return Within(Text("cannot resume from ", run_.options.checkpoints.folder.string(),
                       " (remove it, or choose another folder, to start afresh)"),
                  [&] {
                    std::optional<SavedRun> saved = folder_.ReadLatest(say_);
                    return saved ? GoOnFrom(*std::move(saved)) : start_;
                  });
  }

 private:
  Position GoOnFrom(SavedRun latest) {
    RequireSamePlan(start_, latest.position, "its checkpoint");
    // A checkpoint of version 1 does not say what it was made from, and is taken on trust.
    if (!latest.position.provenance) {
      latest.position.provenance = own_;
      latest.position.provenance->examples = ChecksumOfExamplesUpTo(latest.position);
      return Load(std::move(latest));
    }
    RequireSameProvenance(latest);
    const Position& position = latest.position;
    if (position.provenance->settings != own_.settings) {
      if (HasDiverged(latest)) return GoBackFrom(position);
      Require(
          position.epoch < run_.options.epochs && !position.IsOutOfPatience(run_.options.monitor),
          "its run has ended, and had another learning rate or other settings of the optimizer");
    }
    Require(position.epoch + (position.minibatch > 0 ? 1 : 0) <= run_.options.epochs,
            "its checkpoint is past the end of epoch ", run_.options.epochs);
    return Load(std::move(latest));
  }

  // Examples that no step has read yet may differ, since the run would be the same so far.
  uint32_t ChecksumOfExamplesUpTo(const Position& position) const {
    const std::span<const Minibatch> all = run_.first_epoch;
    return ChecksumOfExamples(
        run_.training, run_.data,
        position.epoch > 0 ? all : all.first(std::min<size_t>(position.minibatch, all.size())));
  }

  // A second call of Train in one process starts from the weights that the first one left.
  void RequireSameProvenance(const SavedRun& saved) const {
    const Provenance& other = *saved.position.provenance;
    Require(own_.parameters == other.parameters, "its checkpoint trains other parameters");
    Require(own_.weights == other.weights || own_.weights == ChecksumOfWeights(saved.state) ||
                (folder_.HasBest() && own_.weights == ChecksumOfWeights(folder_.ReadBest().state)),
            "its checkpoint started from other weights or another seed");
    Require(ChecksumOfExamplesUpTo(saved.position) == other.examples,
            "its checkpoint was trained on other data");
    Require(!own_.validation || !other.validation || own_.validation == other.validation,
            "its checkpoint was validated on other data");
  }

  // Compares the losses on the first minibatch with those of the first step.
  bool HasDiverged(const SavedRun& saved) const {
    const Graph& graph = run_.training.graph;
    Values losses;
    for (const Goal& goal : run_.training.goals) losses.push_back(goal.loss);
    CompileOptions options = run_.options.compile;
    options.training = options.training.value_or(true);
    options.check_finite = false;
    const State state = Unwrap(saved.state.Clone());
    const NamedTensors batch = Unwrap(run_.data.read(run_.first_epoch[0]));
    const std::vector<Tensor> now =
        Unwrap(Unwrap(Compile(graph, losses, options))
                   .Run(FeedsFor(graph.inputs(), batch), {.state = &state}));
    const std::vector<double>& first = saved.position.provenance->first_losses;
    for (size_t i = 0; i < std::min(first.size(), now.size()); ++i) {
      const double limit = first[i] + kExplosion * std::max(std::abs(first[i]), 1.0);
      if (!std::isfinite(now[i].item()) || now[i].item() > limit) return true;
    }
    return false;
  }

  std::optional<SavedRun> LatestBeforeDivergence(int64_t step) const {
    while (std::optional<SavedRun> earlier = folder_.ReadLatest(say_, step - 1)) {
      if (earlier->position.provenance && !HasDiverged(*earlier)) return earlier;
      step = std::min(step - 1, earlier->position.step);
    }
    if (!folder_.HasBest()) return std::nullopt;
    SavedRun best = folder_.ReadBest();
    if (!best.position.provenance || HasDiverged(best)) return std::nullopt;
    return best;
  }

  Position GoBackFrom(const Position& diverged) {
    std::optional<SavedRun> sound = LatestBeforeDivergence(diverged.step);
    Require(sound || own_.weights == diverged.provenance->weights,
            "its run has diverged, and the state no longer holds the weights that it started from");
    say_(Text("the run had diverged by step ", diverged.step, "; going back to ",
              sound ? Text("step ", sound->position.step) : "the start"));
    if (sound) folder_.SaveLatest(sound->state, sound->position);  // It may be only the best.
    folder_.SetAsideAfter(sound ? sound->position : start_);
    return sound ? Load(*std::move(sound)) : start_;
  }

  Position Load(SavedRun saved) {
    State state = run_.training.graph.state();
    // The variables of an optimizer that this run does not use need not be in the checkpoint.
    for (const std::string& name : state.Names()) {
      if (IsOptimizerState(name) && !run_.training.graph.Find(name).ok()) {
        saved.state.store().tensors.try_emplace(name, Unwrap(state.Get(name)));
      }
    }
    RequireOk(state.CopyFrom(saved.state));
    folder_.LeaveOutOnlyAs(saved);
    Position& position = saved.position;
    state.set_seed(saved.state.seed());
    state.set_step(position.random_step + position.minibatch);
    position.provenance->settings = own_.settings;
    if (own_.validation) position.provenance->validation = own_.validation;
    say_(Text("resuming after step ", position.step));
    return std::move(position);
  }

  const NewRun& run_;
  Position start_;
  CheckpointFolder& folder_;
  absl::FunctionRef<void(const std::string&)> say_;
  Provenance own_;
};

}  // namespace

void RequireSamePlan(const Position& own, const Position& other, const std::string& whose) {
  Require(own.graph_fingerprint == other.graph_fingerprint &&
              own.loss_sums.size() == other.loss_sums.size(),
          whose, " has a different graph, loss or kind of optimizer");
  Require(own.data_order == other.data_order, whose, " has ", other.data_order, ", not ",
          own.data_order);
}

uint32_t ChecksumOfMinibatch(const TrainingGraph& training, int64_t index,
                             const NamedTensors& arrays) {
  uint32_t sum = 0;
  for (const auto& [name, array] : arrays) {
    if (training.loss_inputs.contains(name)) sum = ChecksumOfTensor(name, array, sum);
  }
  // A CRC is linear, so the same change in two minibatches could cancel in a plain sum of them.
  return static_cast<uint32_t>(FoldKey(sum, index));
}

Position Resume(const NewRun& run, Position start, CheckpointFolder& folder,
                absl::FunctionRef<void(const std::string&)> say) {
  return Resumption(run, std::move(start), folder, say).Run();
}

}  // namespace pullback::internal
