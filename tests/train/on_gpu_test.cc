#include "cuda/gpu_test.h"

namespace pullback {
namespace {

// Each step takes 1 from w[0], and each minibatch adds 1 to `seen`.
class CudaTrainer : public GpuTest {
 protected:
  static constexpr int64_t kRows = 4096;

  // Twelve steps. If they are `spoiled`, the second has a bad index in its last minibatch.
  absl::Status Train(TrainOptions options, bool spoiled = false) {
    Tensor indices(kInt64, {12 * options.accumulate});
    if (spoiled) indices.values<int64_t>()[2 * options.accumulate - 1] = kRows;
    options.batch = {.size = 1, .shuffle = false};
    options.show_progress = false;
    options.compile = OnGpu();
    return pullback::Train(graph, {{loss, Sgd{1}}}, Ok(TensorDataset({{"i", indices}})), options)
        .status();
  }

  double Get(const char* name) const { return Ok(graph.state().Get(name)).ToDoubles()[0]; }

  Value i = graph.Input("i", kInt64, {"batch"});
  Value seen = graph.Variable("seen", {}, Zeros());
  Value loss = WithUpdates(Mean(Gather(graph.Parameter("w", {kRows}, Zeros()), i)),
                           {{seen, seen + 1 + Cast(Max(i), kFloat32)}});
};

TEST_F(CudaTrainer, NamesAFailedStepAndKeepsTheStateBeforeIt) {
  const TempFolder folder;
  const TrainOptions options = {.accumulate = 2, .checkpoints = {folder / "run"}};
  EXPECT_THAT(Train(options, true),
              testing::AllOf(FailsWith("step 2: "), FailsWith("an index is out of range")));
  EXPECT_EQ(Get("w"), -1);
  EXPECT_EQ(Get("seen"), 2);
  Ok(Train(options));
  EXPECT_EQ(Get("w"), -12);
  EXPECT_EQ(Get("seen"), 24);
}

class CudaTrainerOnSimulator : public CudaTrainer {
 protected:
  void SetUp() override {
    if (Counter() == nullptr) GTEST_SKIP() << "it needs the simulator's counts and devices";
  }
};

// Each run has two downloads, of its outputs and its word of failure.
TEST_F(CudaTrainerOnSimulator, RunsAheadOfTheGpuUnlessACallbackWantsEachStep) {
  const auto runs_until_failure = [&](const TrainOptions& options) {
    const int64_t before = Counter()("downloads");
    EXPECT_THAT(Train(options, true), FailsWith("step 2: "));
    return (Counter()("downloads") - before) / 2;
  };
  const auto on_step = [](const TrainReport&) { return true; };
  EXPECT_GT(runs_until_failure({.accumulate = 2}),
            runs_until_failure({.accumulate = 2, .on_step = on_step}) + 10);
}

// The state crosses once, whereas a gradient for each minibatch would be 48 of them.
TEST_F(CudaTrainerOnSimulator, AccumulatesGradientsWithoutCopyingThem) {
  const auto count_in_training = [&](const char* event) {
    const int64_t before = Counter()(event);
    Ok(Train({.accumulate = 4}));
    return Counter()(event) - before;
  };
  constexpr int64_t kGradientBytes = kRows * sizeof(float);
  EXPECT_LT(count_in_training("bytes uploaded"), 10 * kGradientBytes);
  EXPECT_LT(count_in_training("bytes downloaded"), 3 * kGradientBytes);
}

// The first of two ranks, of which the other adds nothing.
class OnMachine : public Communicator {
 public:
  explicit OnMachine(int place) : place_(place) {}

  int rank() const override { return 0; }
  int size() const override { return 2; }
  int rank_on_machine() const override { return place_; }
  absl::Status Sum(Tensor&) override { return absl::OkStatus(); }
  absl::Status Broadcast(std::span<std::byte>) override { return absl::OkStatus(); }

 private:
  int place_;
};

// The third of the simulator's eight GPUs is too old to use.
TEST_F(CudaTrainerOnSimulator, GivesARankTheGpuOfItsPlaceOnTheMachine) {
  OnMachine third(2);
  EXPECT_THAT(Train({.communicator = &third}), FailsWith("sm_20"));
  OnMachine ninth(8);
  Ok(Train({.communicator = &ninth}));
  EXPECT_EQ(Get("w"), -6);
}

}  // namespace
}  // namespace pullback
