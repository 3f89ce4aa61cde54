// A run resumes its own checkpoints and no others.
#include "paths.h"
#include "support/regression.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

class Resuming : public testing::Test {
 protected:
  TrainOptions For(int64_t epochs) const {
    return {.epochs = epochs, .batch = {.size = 8}, .checkpoints = {path}, .show_progress = false};
  }

  static Numbers LeftAlone(int64_t epochs, const Optimizer& optimizer = Adam{0.05}) {
    const Regression model;
    Ok(model.Train({.epochs = epochs, .batch = {.size = 8}}, optimizer));
    return WeightsOf(model.graph);
  }

  // The first step that a run takes.
  static int64_t FirstStep(const Regression& model, TrainOptions options,
                           const Optimizer& optimizer) {
    int64_t first = 0;
    options.on_step = [&](const TrainReport& report) {
      if (first == 0) first = report.step;
      return true;
    };
    Ok(model.Train(options, optimizer));
    return first;
  }

  TempFolder folder;
  fs::path path = folder / "run";
};

TEST_F(Resuming, RefusesAChangeInAnyExample) {
  Ok(Regression().Train(For(1)));
  for (const int example : {0, 17, 42}) {
    Regression other;
    other.arrays.at("y").values<double>()[example] += 1e-9;
    const Numbers before = WeightsOf(other.graph);
    EXPECT_THAT(other.Train(For(2)), FailsWith("trained on other data"));
    EXPECT_EQ(WeightsOf(other.graph), before);
  }
  Regression with_more;
  with_more.arrays["unused"] = RandomTensor({43}, 9);
  Ok(with_more.Train(For(2)));
  EXPECT_EQ(WeightsOf(with_more.graph), LeftAlone(2));
}

TEST_F(Resuming, RefusesOtherDataWithinTheFirstEpoch) {
  TrainOptions options = For(1);
  options.on_step = [](const TrainReport& report) { return report.step % 2 != 0; };
  Ok(Regression().Train(options));
  Ok(Regression().Train(options));
  Regression other;
  other.arrays.at("y") = RandomTensor({43}, 9, kFloat64);
  EXPECT_THAT(other.Train(For(1)), FailsWith("trained on other data"));
  EXPECT_EQ(FirstStep(Regression(), For(1), Adam{0.05}), 5);
}

TEST_F(Resuming, RefusesOtherWeightsSeedsParametersAndValidation) {
  TrainOptions options = For(1);
  const Dataset data = Ok(TensorDataset(Regression().arrays));
  options.validation = data.Part(0, 20);
  Ok(Regression().Train(options));

  const Regression moved;
  Ok(moved.graph.state().Set("out/bias", MakeTensor({1}, {0.5}, kFloat64)));
  EXPECT_THAT(moved.Train(options), FailsWith("started from other weights"));
  const Regression seeded;
  seeded.graph.state().set_seed(1);
  EXPECT_THAT(seeded.Train(options), FailsWith("another seed"));
  const Regression frozen;
  EXPECT_THAT(Train(frozen.graph,
                    {{frozen.loss, Adam{0.05}, {.frozen = {Ok(frozen.graph.Find("out/bias"))}}}},
                    data, options),
              FailsWith("trains other parameters"));
  options.validation = data.Part(20, 40);
  EXPECT_THAT(Regression().Train(options), FailsWith("validated on other data"));
}

TEST_F(Resuming, GoesOnFromTheWeightsThatAnEarlierCallLeft) {
  const Regression model;
  Ok(model.Train(For(1)));
  Ok(model.Train(For(2)));
  EXPECT_EQ(WeightsOf(model.graph), LeftAlone(2));

  TrainOptions worsening = For(3);
  worsening.monitor = {.higher_is_better = true, .patience = 5};
  Ok(model.Train(worsening));
  ASSERT_NE(WeightsOf(model.graph), LeftAlone(3));
  Ok(model.Train(For(4)));
  EXPECT_EQ(WeightsOf(model.graph), LeftAlone(4));
}

TEST_F(Resuming, TakesAnotherRateOnlyIfThereAreStepsLeft) {
  Ok(Regression().Train(For(2)));
  EXPECT_THAT(Regression().Train(For(2), Adam{0.01}), FailsWith("had another learning rate"));
  EXPECT_THAT(Regression().Train(For(1)), FailsWith("past the end of epoch 1"));
  EXPECT_EQ(FirstStep(Regression(), For(3), Adam{0.01}), 13);
}

TEST_F(Resuming, StartsAfreshWithAnotherRateAfterADivergence) {
  for (const double rate : {3.0, 30.0, 1e200}) {
    for (const int64_t epochs : {2, 40}) {
      fs::remove_all(path);
      Regression().Train(For(epochs), Sgd{rate}).IgnoreError();
      const Regression again;
      Ok(again.Train(For(3), Sgd{0.05}));
      EXPECT_EQ(WeightsOf(again.graph), LeftAlone(3, Sgd{0.05})) << rate << ", " << epochs;
    }
  }
}

TEST_F(Resuming, GoesBackToTheLastCheckpointBeforeADivergence) {
  for (const int64_t epochs : {3, 9}) {  // After 9, only the best is from before it.
    fs::remove_all(path);
    Ok(Regression().Train(For(2), Sgd{0.05}));
    Ok(Regression().Train(For(epochs), Sgd{5}));
    const Regression again;
    EXPECT_EQ(FirstStep(again, For(4), Sgd{0.05}), 13);
    EXPECT_EQ(WeightsOf(again.graph), LeftAlone(4, Sgd{0.05}));
  }
  EXPECT_TRUE(fs::exists(path / "diverged-step-000000054.safetensors"));
}

TEST_F(Resuming, RefusesToGoOnFromAStateThatHasDiverged) {
  const Regression model;
  EXPECT_THAT(model.Train(For(100), Sgd{30}), FailsWith("not finite"));
  EXPECT_THAT(model.Train(For(100), Sgd{0.05}), FailsWith("has diverged"));
}

TEST_F(Resuming, KnowsTheDataOfAVersionOneCheckpointFromThenOn) {
  fs::copy(PULLBACK_SOURCE_DIR "/tests/io/stored/version1/checkpoints", path);
  const auto model = [] { return Regression(LossReduce::kMeanByWeight, 0.2); };
  const Regression with_another_optimizer = model();
  Minimize(with_another_optimizer.loss, Adam());
  EXPECT_EQ(FirstStep(with_another_optimizer, For(2), Adam{0.05}), 9);
  EXPECT_EQ(FirstStep(model(), For(3), Adam{0.05}), 13);
  Regression other = model();
  other.arrays.at("x").values<double>()[0] = 0;
  EXPECT_THAT(other.Train(For(4)), FailsWith("trained on other data"));
}

// The file is never changed. A later version must find the same checksums of the same run.
TEST_F(Resuming, TakesAStoredCheckpointOfVersionTwo) {
  fs::copy(PULLBACK_SOURCE_DIR "/tests/train/stored/version2", path);
  TrainOptions options = For(3);
  options.validation = Ok(TensorDataset(Regression().arrays));
  const Regression model;
  EXPECT_EQ(FirstStep(model, options, Adam{0.05}), 9);
  EXPECT_TRUE(Near(WeightsOf(model.graph), LeftAlone(3), 1e-9));
}

// Only its last layer trains.
absl::Status TrainHead(const Regression& model, const TrainOptions& options) {
  const Goal goal = {
      model.loss, Adam{0.05}, {.frozen = Ok(model.graph.ParametersMatching({"hidden"}))}};
  return Train(model.graph, {goal}, Ok(TensorDataset(model.arrays)), options).status();
}

TEST_F(Resuming, LeavesFrozenWeightsOutAndRefusesAnotherBaseModel) {
  const Regression alone;
  Ok(TrainHead(alone, {.epochs = 2, .batch = {.size = 8}, .show_progress = false}));
  Ok(TrainHead(Regression(), For(1)));
  const fs::path best = path / "best.safetensors";
  EXPECT_FALSE(Ok(LoadSafetensors(best)).contains("hidden/weights"));

  Regression other;
  Ok(other.graph.state().Set("hidden/weights", RandomTensor({3, 5}, 1, kFloat64)));
  EXPECT_THAT(TrainHead(other, For(2)), FailsWith("trained on another base model"));
  EXPECT_THAT(LoadWeights(other.graph, best), FailsWith("\"hidden/weights\", which differ"));

  const Regression resumed;
  Ok(TrainHead(resumed, For(2)));
  EXPECT_EQ(WeightsOf(resumed.graph), WeightsOf(alone.graph));
  Regression loaded;
  Ok(LoadWeights(loaded.graph, path / "step-000000012.safetensors"));
  EXPECT_EQ(WeightsOf(loaded.graph), WeightsOf(alone.graph));

  TrainOptions whole = For(3);
  whole.checkpoints.save_frozen = true;
  Ok(TrainHead(resumed, whole));
  Ok(LoadWeights(other.graph, path / "step-000000018.safetensors"));
  EXPECT_EQ(WeightsOf(other.graph), WeightsOf(resumed.graph));
}

TEST_F(Resuming, KeepsFrozenWeightsThatACallbackHasChanged) {
  const Regression model;
  TrainOptions options = For(1);
  options.on_step = [&](const TrainReport&) {
    return model.graph.state().Set("hidden/bias", RandomTensor({5}, 1, kFloat64)).ok();
  };
  Ok(TrainHead(model, options));
  Ok(TrainHead(model, For(2)));
  const Regression fresh;
  Ok(TrainHead(fresh, For(2)));
  EXPECT_EQ(WeightsOf(fresh.graph), WeightsOf(model.graph));
}

// The file is never changed either.
TEST_F(Resuming, TakesAStoredCheckpointOfVersionThree) {
  fs::copy(PULLBACK_SOURCE_DIR "/tests/train/stored/version3", path);
  TrainOptions options = For(2);
  std::vector<int64_t> steps;
  options.on_step = [&](const TrainReport& report) { return steps.push_back(report.step), true; };
  Ok(TrainHead(Regression(), options));
  EXPECT_THAT(steps, testing::ElementsAre(9, 10, 11, 12));
}

TEST_F(Resuming, DISABLED_WriteACheckpointOfThisVersionHere) {
  TrainOptions options = For(3);
  options.checkpoints = {.folder = "stored_run", .keep = 1};
  options.on_step = [](const TrainReport& report) { return report.step < 8; };
  Ok(TrainHead(Regression(), options));
}

}  // namespace
}  // namespace pullback
