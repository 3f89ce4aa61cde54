#include <sys/resource.h>

#include <csignal>

#include "base/error.h"
#include "support/regression.h"
#include "train/position.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

std::set<std::string> FilesIn(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

TEST(Trainer, TakesTheStepsOfAPlainLoopAndLeavesTheGraphAlone) {
  const Regression trained;
  const auto nodes = trained.graph.CountOps();
  const std::vector<TrainReport> reports = Ok(trained.Train({.epochs = 2, .batch = {.size = 8}}));
  EXPECT_EQ(reports.back().step, 12);
  EXPECT_EQ(trained.graph.CountOps(), nodes);

  const Regression plain;
  const Dataset data = Ok(TensorDataset(plain.arrays));
  const Program step = Ok(Compile(plain.graph, {Minimize(plain.loss, Adam{0.05})}));
  for (const int epoch : {0, 1}) {
    for (const Minibatch& batch : OrderMinibatches(data, {.size = 8}, epoch)) {
      const NamedTensors a = Ok(data.read(batch));
      Ok(step.Run({{"x", a.at("x")}, {"y", a.at("y")}, {"weights", a.at("weights")}}));
    }
  }
  EXPECT_TRUE(Near(WeightsOf(trained.graph), WeightsOf(plain.graph), 1e-12));
}

TEST(Trainer, AccumulationAndValidationDivideOnce) {
  for (const LossReduce reduce : kReducingModes) {
    const Regression whole(reduce);
    const Regression parts(reduce);
    const Dataset data = Ok(TensorDataset(whole.arrays));
    const TrainReport expected = Ok(
        whole.Train({.batch = {.size = 48, .shuffle = false}, .validation = data}, Sgd{0.01}))[0];
    const TrainReport actual = Ok(
        parts.Train({.batch = {.size = 8, .shuffle = false}, .accumulate = 6, .validation = data},
                    Sgd{0.01}))[0];
    EXPECT_TRUE(Near(WeightsOf(parts.graph), WeightsOf(whole.graph), 1e-12));
    for (const auto& [name, score] : expected.scores) {
      EXPECT_NEAR(actual.scores.at(name), score, 1e-10) << name;
    }
  }
}

TEST(Trainer, KeepsItsRunningSumsOutOfTheState) {
  const Regression model;
  const std::vector<std::string> names = model.graph.state().Names();
  const auto on_step = [&](const TrainReport&) { return model.graph.state().Names() == names; };
  EXPECT_EQ(
      Ok(model.Train({.batch = {.size = 8}, .accumulate = 2, .on_step = on_step}, Sgd())).size(),
      1);
}

TEST(Trainer, StopsEarlyAndGoesBackToTheBestEpoch) {
  const Regression model;
  Numbers scores = {3, 1, 2, 2, 0};
  std::vector<Numbers> weights;
  const auto next_score = [&](const Tensor&, const Tensor&) -> absl::StatusOr<double> {
    return scores[weights.size()];
  };
  const auto reports =
      Ok(model.Train({.epochs = 5,
                      .validation = Ok(TensorDataset(model.arrays)),
                      .metrics = {{"made up", model.predictions, model.labels, next_score}},
                      .monitor = {.score = "validation/made up", .patience = 2},
                      .on_epoch = [&](const TrainReport&) {
                        return weights.push_back(WeightsOf(model.graph)), true;
                      }}));
  EXPECT_EQ(reports.size(), 4);
  EXPECT_EQ(WeightsOf(model.graph), weights[1]);
}

TEST(Trainer, PredictionsComeInTheOrderOfTheExamples) {
  const Regression model;
  Dataset data = Ok(TensorDataset(model.arrays));
  data.bucket = [](int64_t example) { return example % 3; };
  EXPECT_TRUE(SameBits(Ok(Predict(model.graph, {model.labels}, data, 4)), {model.arrays.at("y")}));
}

TEST(Trainer, TwoGoalsShareAStateAndItsCheckpoint) {
  const auto play = [](const fs::path& folder, int64_t epochs) {
    Graph graph;
    const Value forger = graph.Parameter("forger", {}, Zeros());
    const Value judge = graph.Parameter("judge", {}, Ones());
    const Value gap = judge * (Mean(graph.Input("real", kFloat32, {"batch"})) - forger);
    Ok(Train(
        graph,
        {{Square(judge) - gap, Sgd{0.2}, {.parameters = {judge}}, "judging"},
         {gap, Adam{0.05}, {.parameters = {forger}}, "forging"}},
        Ok(TensorDataset({{"real", MakeTensor({40}, Numbers(40, 2))}})),
        {.epochs = epochs, .batch = {.size = 1}, .checkpoints = {folder}, .show_progress = false}));
    return Ok(graph.state().Get("forger")).item();
  };
  const TempFolder folder;
  play(folder / "run", 2);
  EXPECT_EQ(play(folder / "run", 8), play("", 8));
  EXPECT_NEAR(play("", 8), 2, 0.01);
}

TEST(Trainer, AStepThatIsNotFiniteIsNamedAndLeavesTheStateBeforeIt) {
  for (const int64_t accumulate : {1, 2}) {
    const TempFolder folder;
    Regression model;
    Numbers before;
    const TrainOptions options = {
        .batch = {.size = 8 / accumulate, .shuffle = false},
        .accumulate = accumulate,
        .on_step = [&](const TrainReport&) { return before = WeightsOf(model.graph), true; },
        .checkpoints = {folder / "run"}};
    model.arrays.at("x").values<double>()[3 * 30] = kNan;
    EXPECT_THAT(model.Train(options), testing::AllOf(FailsWith("step 4"), FailsWith("not finite")));
    EXPECT_EQ(WeightsOf(model.graph), before);

    const Regression mended;
    const Regression clean;
    Ok(mended.Train(options));
    Ok(clean.Train({.batch = options.batch, .accumulate = accumulate}));
    EXPECT_EQ(WeightsOf(mended.graph), WeightsOf(clean.graph));
  }
}

TEST(Trainer, ASourcesErrorEndsTraining) {
  const Regression model;
  const Dataset data = {100,
                        [](const Minibatch&) { return absl::DataLossError("the disk is gone"); }};
  EXPECT_THAT(Train(model.graph, {{model.loss}}, data, {.batch = {.size = 2}}),
              FailsWith("step 1: the disk is gone"));
}

class Checkpoints : public testing::Test {
 protected:
  static Numbers Uninterrupted() {
    const Regression model(LossReduce::kSum, 0.3);
    Ok(model.Train({.epochs = 4, .batch = {.size = 8}}));
    return WeightsOf(model.graph);
  }

  absl::StatusOr<Numbers> Run(int64_t epochs,
                              const std::function<bool(const TrainReport&)>& on_step = {}) const {
    const Regression model(LossReduce::kSum, 0.3);
    const absl::Status status = model
                                    .Train({.epochs = epochs,
                                            .batch = {.size = 8},
                                            .on_step = on_step,
                                            .checkpoints = {.folder = path, .keep = 2}})
                                    .status();
    return status.ok() ? absl::StatusOr<Numbers>(WeightsOf(model.graph)) : status;
  }

  TempFolder folder;
  fs::path path = folder / "run";
};

TEST_F(Checkpoints, CtrlCSavesFirst) {
  EXPECT_THAT(
      Run(4, [](const TrainReport& report) { return report.step != 9 || std::raise(SIGINT) == 0; }),
      FailsWith("interrupted after step 9"));
  EXPECT_TRUE(FilesIn(path).contains("step-000000009.safetensors"));
  EXPECT_EQ(Ok(Run(4)), Uninterrupted());
  EXPECT_THAT(FilesIn(path), testing::ElementsAre("best.safetensors", "step-000000018.safetensors",
                                                  "step-000000024.safetensors"));
}

TEST_F(Checkpoints, ADamagedOneIsPassedOverUnlessItIsTheLast) {
  Ok(Run(2));
  const auto damage = [&](const std::string& name) {
    std::string bytes = ReadWholeFile(path / name);
    bytes.back() ^= 1;
    folder.Write("run/" + name, bytes);
  };
  damage("step-000000012.safetensors");
  EXPECT_EQ(Ok(Run(4)), Uninterrupted());
  damage("step-000000018.safetensors");
  damage("step-000000024.safetensors");
  EXPECT_THAT(Run(4), FailsWith("its checksum is wrong"));
}

TEST(Positions, ACountThatWouldOverflowIsRefused) {
  using internal::Position;
  for (const Position& position : {Position{.minibatch = INT64_MAX}, Position{.step = INT64_MAX},
                                   Position{.random_step = INT64_MAX}}) {
    EXPECT_THAT(internal::CatchErrors([&] { Position::FromText(position.ToText()); }),
                FailsWith("out of range"));
  }
}

TEST(Positions, ANumberThatIsNoCountIsRefused) {
  const std::string text = internal::Position{.graph_fingerprint = 77}.ToText();
  for (const char* number : {"3.5e187", "1.5", "-1", "4294967296", "true"}) {
    const std::string changed = std::string(text).replace(text.find("77"), 2, number);
    EXPECT_THAT(internal::CatchErrors([&] { internal::Position::FromText(changed); }),
                FailsWith("a count or a size is"));
  }
}

// A limit on the size of files fails a write as a full disk does.
TEST_F(Checkpoints, AFullDiskLeavesThePreviousOneWhole) {
  Ok(Run(1));
  const std::set<std::string> before = FilesIn(path);
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {500, usual.rlim_max};
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const absl::Status status = Run(4).status();
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(status, FailsWith("cannot write"));
  EXPECT_EQ(FilesIn(path), before);
  EXPECT_EQ(Ok(Run(4)), Uninterrupted());
}

TEST_F(Checkpoints, AnotherGraphOrOrderOrASecondRunIsRefused) {
  Ok(Run(1));
  EXPECT_THAT(
      Regression(LossReduce::kSum, 0.4).Train({.batch = {.size = 8}, .checkpoints = {path}}),
      FailsWith("has a different graph"));
  EXPECT_THAT(
      Regression(LossReduce::kSum, 0.3).Train({.batch = {.size = 9}, .checkpoints = {path}}),
      FailsWith("minibatches of 8"));
  absl::Status second;
  Ok(Run(2, [&](const TrainReport&) { return second = Run(2).status(), false; }));
  EXPECT_THAT(second, FailsWith("another run is using it"));
}

// The validation loss of a normalized linear model, and the sizes of its minibatches.
std::pair<double, std::multiset<size_t>> WithBatchNorm(int64_t examples) {
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {"batch", 8});
  const Value loss =
      SquaredError(layers::Dense("out", layers::BatchNorm("norm", x), 1), Sum(x, {{1}, true}));
  const Dataset all = Ok(TensorDataset({{"x", RandomTensor({1000, 8}, 1)}}));
  std::multiset<size_t> sizes;
  std::set<int64_t> seen;
  const Dataset data = {examples, [&](const Minibatch& batch) {
                          sizes.insert(batch.size());
                          seen.insert(batch.begin(), batch.end());
                          return all.read(batch);
                        }};
  const auto reports =
      Ok(Train(graph, {{loss, Sgd{0.05}}}, data,
               {.epochs = 60, .validation = all.Part(400, 1000), .show_progress = false}));
  EXPECT_EQ(std::ssize(seen), examples);
  double sum = 0;
  for (const TrainReport& report : std::span(reports).last(40)) {
    sum += report.scores.at("validation/loss");
  }
  return {sum / 40, sizes};
}

TEST(Trainer, AFewExamplesLeftOverDoNotSpoilRunningStatistics) {
  const double even = WithBatchNorm(320).first;
  for (const int64_t examples : {321, 322}) {
    const auto [loss, sizes] = WithBatchNorm(examples);
    EXPECT_LT(loss, 1.5 * even) << examples;
    EXPECT_EQ(sizes.count(29) + sizes.count(30), 60 * 11);
  }
}

}  // namespace
}  // namespace pullback
