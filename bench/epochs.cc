// The trainer on Fashion-MNIST: beside its bare steps, and on several ranks.
#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "../examples/fashion_mnist/dataset.h"
#include "suites.h"

namespace pullback::bench {
namespace {

Value Mlp(Value images) {
  const Value h = Dropout(Relu(layers::Dense("l0", Flatten(images), 256)), {.rate = 0.2});
  return layers::Dense("l2", Dropout(Relu(layers::Dense("l1", h, 128)), {.rate = 0.2}), 10);
}

// That of step/cnn.
Value Cnn(Value images) {
  const auto block = [](const char* name, Value x, int64_t channels) {
    return MaxPool(Relu(layers::Conv(name, x, channels, {3, 3}, {.padding = SamePadding()})));
  };
  return layers::Dense("out", Flatten(block("c1", block("c0", Unsqueeze(images, -1), 32), 64)), 10);
}

// 9 MB of gradients.
Value DeepMlp(Value images) {
  Value h = Flatten(images);
  for (int i = 0; i < 8; ++i) h = Relu(layers::Dense("l" + std::to_string(i), h, 512));
  return layers::Dense("out", h, 10);
}

struct Task {
  Value (*model)(Value images);
  int64_t batch;
  int64_t examples;
};

struct Classifier {
  explicit Classifier(const Task& task) {
    const Value images =
        Cast(graph.Input("images", kUint8, {"batch", 28, 28}), kFloat32) * (1.0 / 255);
    loss = SparseSoftmaxCrossEntropy(task.model(images),
                                     Cast(graph.Input("labels", kUint8, {"batch"}), kInt64));
  }

  Graph graph;
  Value loss;
};

const absl::StatusOr<Dataset>& Images() {
  static const absl::StatusOr<Dataset> kData = fashion_mnist::Read("train");
  return kData;
}

// Null unless mpirun has started this process.
Communicator* Ranks() {
  const bool under_mpirun = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;  // NOLINT(*-mt-unsafe)
  static const auto kRanks = under_mpirun ? JoinMpi().value() : nullptr;
  return kRanks.get();
}

absl::Status TrainOn(const Task& task, const Settings& settings, TrainOptions options) {
  if (!Images().ok()) return Images().status();
  const Classifier model(task);
  options.batch.size = task.batch;
  options.show_progress = false;
  options.compile = settings.compile;
  return Train(model.graph, {{model.loss}}, Images()->Part(0, task.examples), options).status();
}

class Stopwatch {
 public:
  // Since the last call.
  double Milliseconds() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double, std::milli>(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

double Median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

absl::Status TimeEpoch(benchmark::State& state, const Settings& settings, const Task& task) {
  const TrainOptions options = {.communicator = Ranks()};
  absl::Status status = Images().status();
  while (state.KeepRunning()) status.Update(TrainOn(task, settings, options));
  return status;
}

// Between the trainer's epochs, a program with no checks takes the same steps on minibatches that
// are ready beforehand.
absl::Status CompareWithBareSteps(benchmark::State& state, const Settings& settings,
                                  const Task& task) {
  if (!Images().ok()) return Images().status();
  std::vector<NamedTensors> batches;
  for (const Minibatch& examples : OrderMinibatches(*Images(), {.size = task.batch}, 0)) {
    batches.push_back(Images()->read(examples).value());
  }
  const Classifier model(task);
  const auto step = Compile(model.graph, {Minimize(model.loss, Adam())}, settings.compile);
  absl::Status status = step.status();
  Stopwatch watch;
  std::vector<double> trainer;
  std::vector<double> bare;
  std::vector<double> ratios;
  const auto on_epoch = [&](const TrainReport&) {
    trainer.push_back(watch.Milliseconds());
    for (float loss = 0; const NamedTensors& batch : batches) {
      status.Update(
          step->RunInto({{"images", batch.at("images")}, {"labels", batch.at("labels")}}, {&loss}));
    }
    ratios.push_back(trainer.back() / bare.emplace_back(watch.Milliseconds()));
    return true;
  };
  while (status.ok() && state.KeepRunning()) {
    status.Update(TrainOn(task, settings, {.epochs = 11, .on_epoch = on_epoch}));
  }
  if (!status.ok()) return status;
  state.counters = {
      {"trainer_ms", Median(trainer)}, {"bare_ms", Median(bare)}, {"ratio", Median(ratios)}};
  return status;
}

// The ranks, with a choice of when they sum their gradients.
class Summing : public Communicator {
 public:
  enum class When : uint8_t { kNever, kAfterBackwardPass, kDuringBackwardPass };

  explicit Summing(When when) : when_(when) {}

  int rank() const override { return Ranks()->rank(); }
  int size() const override { return Ranks()->size(); }
  int rank_on_machine() const override { return Ranks()->rank_on_machine(); }
  bool allows_any_thread() const override { return when_ == When::kDuringBackwardPass; }
  absl::Status Sum(Tensor& array) override {
    const bool is_gradient = array.dtype() == kFloat32;
    return is_gradient && when_ == When::kNever ? absl::OkStatus() : Ranks()->Sum(array);
  }
  absl::Status Broadcast(std::span<std::byte> bytes) override { return Ranks()->Broadcast(bytes); }

 private:
  When when_;
};

// `hidden` is the share of the sums' cost that overlapping them saves.
absl::Status TimeOverlap(benchmark::State& state, const Settings& settings, Task task) {
  using enum Summing::When;
  if (Ranks() == nullptr) return absl::FailedPreconditionError("it needs mpirun");
  task.examples *= Ranks()->size();
  absl::Status status;
  std::map<Summing::When, std::vector<double>> times;
  const auto train = [&](Summing::When when) {
    Summing ranks(when);
    Stopwatch watch;
    const auto on_step = [&](const TrainReport& report) {
      const double time = watch.Milliseconds();
      if (report.step > 1) times[when].push_back(time);  // The first makes the plans.
      return true;
    };
    status.Update(TrainOn(task, settings, {.on_step = on_step, .communicator = &ranks}));
  };
  while (state.KeepRunning()) {
    for (int round = 0; round < 5; ++round) {
      for (const auto when : {kNever, kAfterBackwardPass, kDuringBackwardPass}) train(when);
    }
  }
  if (!status.ok()) return status;
  const double never = Median(times[kNever]);
  const double after = Median(times[kAfterBackwardPass]);
  const double during = Median(times[kDuringBackwardPass]);
  state.counters = {{"hidden", (after - during) / (after - never)},
                    {"ms_without_sums", never},
                    {"ms_in_turn", after},
                    {"ms_overlapped", during}};
  return status;
}

}  // namespace

void RegisterEpochs(const Settings& settings) {
  Register("epoch/mlp", [&](benchmark::State& state) {
    return CompareWithBareSteps(state, settings, {Mlp, 128, 60'000});
  });
  Register("epoch/cnn",
           [&](benchmark::State& state) { return TimeEpoch(state, settings, {Cnn, 64, 12'800}); });
  Register("ranks/deep_mlp", [&](benchmark::State& state) {
    return TimeOverlap(state, settings, {DeepMlp, 1024, 4 * 1024});
  });
}

}  // namespace pullback::bench
