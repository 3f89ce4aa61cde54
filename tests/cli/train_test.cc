// pullback train in real processes: alone, killed, and under mpirun.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "support/mpi.h"
#include "support/regression.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class TrainCommand : public testing::Test {
 protected:
  void Prepare(const Regression& model) {
    Ok(Save(model.graph, folder / "model.pb"));
    Ok(SaveNpz(model.arrays, folder / "data.npz"));
  }

  pid_t Start(const std::string& flags, const std::string& launcher = "") const {
    std::array<std::string, 3> words = {"sh", "-c",
                                        "cd '" + (folder / "").string() + "' && exec " + launcher +
                                            " '" PULLBACK_COMMAND "' train model.pb --threads 1 " +
                                            flags + " 2>err.txt"};
    const std::array<char*, 4> argv = {words[0].data(), words[1].data(), words[2].data(), nullptr};
    pid_t child = 0;
    posix_spawnp(&child, "sh", nullptr, nullptr, argv.data(), environ);
    return child;
  }

  // The exit status, or −1 after a signal.
  static int Wait(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  Numbers Trained(const std::string& flags, const std::string& launcher = "") const {
    fs::remove(folder / "out.pb");
    EXPECT_EQ(Wait(Start(kUsual + flags, launcher)), 0) << Errors();
    return WeightsOf(Ok(Load(folder / "out.pb")));
  }

  // False if the process has ended first.
  bool AwaitFile(pid_t child, const std::string& name) const {
    siginfo_t ended = {};
    while (!fs::exists(folder / name) &&
           waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0) {
      std::this_thread::yield();
    }
    return ended.si_pid == 0;
  }

  std::string Errors() const { return ReadWholeFile(folder / "err.txt"); }

  static constexpr const char* kUsual = "--data data.npz --loss loss -o out.pb ";
  TempFolder folder;
};

TEST_F(TrainCommand, AttachesALossAndSavesTheModelWithoutIt) {
  Graph graph;
  graph.Output("logits", layers::Dense("layer", graph.Input("x", kFloat32, {"batch", 2}), 2));
  Ok(Save(graph, folder / "model.pb"));
  fs::create_directory(folder / "data");
  Ok(SaveNpy(MakeTensor({4, 2}, {1, 0, 0, 1, 2, 1, 1, 2}, kFloat64), folder / "data/x.npy"));
  Ok(SaveNpy(MakeTensor({4}, {0, 1, 0, 1}, kUint8), folder / "data/labels.npy"));
  ASSERT_EQ(Wait(Start("--data data --validation data --loss cross-entropy --reduce sum "
                       "--learning-rate 0.2 --epochs 30 -o out.pb")),
            0)
      << Errors();
  EXPECT_THAT(Errors(), testing::ContainsRegex(
                            "epoch 30/30 100% step 30, loss [0-9.e-]+, validation/accuracy 1,"));
  EXPECT_EQ(Ok(Load(folder / "out.pb")).CountOps(), graph.CountOps());
  EXPECT_FALSE(fs::exists(folder / "out.pb.checkpoints"));
}

class FineTuningCommand : public TrainCommand {
 protected:
  FineTuningCommand() {
    Ok(Save(Ok(Load(PULLBACK_SOURCE_DIR "/tests/examples/language_model/model.pbtxt")),
            folder / "model.pb"));
  }

  // What the model predicts after each of the tokens 1, 2 and 3.
  static Numbers NextTokens(const Graph& model) {
    return Compute(model, {ArgMax(model.outputs()[0].value, {.axes = {2}})},
                   {{"input_ids", MakeTensor({1, 3}, {1, 2, 3}, kInt64)},
                    {"attention_mask", MakeTensor({1, 3}, {1, 1, 1}, kInt64)}})[0]
        .ToDoubles();
  }
};

TEST_F(FineTuningCommand, TeachesAdaptersTheNextTokensOfTextsOfVaryingLength) {
  Ok(SaveNpz({{"input_ids", MakeTensor({9}, {1, 2, 1, 2, 3, 1, 2, 3, 7}, kInt32)},
              {"n", MakeTensor({3}, {2, 3, 4}, kInt64)}},
             folder / "data.npz"));
  ASSERT_EQ(
      Wait(Start(
          "--data data.npz --validation data.npz --lengths n --pad input_ids=19 --loss next-token "
          "--labels input_ids --lora all --lora-rank 4 --learning-rate 0.05 --epochs 25 "
          "--save-adapters adapters -o out.onnx")),
      0)
      << Errors();
  EXPECT_THAT(Errors(),
              testing::ContainsRegex("steps/s, 0:00:[0-9]+ left\n.*step 25.*accuracy 1,"));
  const Graph model = Ok(Load(folder / "model.pb"));
  EXPECT_NE(NextTokens(model), Numbers({2, 3, 7}));
  EXPECT_EQ(NextTokens(Ok(LoadLora(model, folder / "adapters"))), Numbers({2, 3, 7}));
  const Graph merged = Ok(Load(folder / "out.onnx"));
  EXPECT_EQ(NextTokens(merged), Numbers({2, 3, 7}));
  EXPECT_EQ(merged.parameters().size(), model.parameters().size());
}

TEST_F(TrainCommand, AttachesALossToAnOutputOfSixteenBits) {
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {"batch"});
  graph.Output("y", Cast(x * graph.Parameter("w", {}, Zeros()), kBFloat16));
  Ok(Save(graph, folder / "model.pb"));
  Ok(SaveNpz({{"x", MakeTensor({1}, {1})}, {"labels", MakeTensor({1}, {3})}}, folder / "data.npz"));
  ASSERT_EQ(
      Wait(Start(
          "--data data.npz --loss squared-error --optimizer sgd --learning-rate 0.5 -o out.pb")),
      0)
      << Errors();
  EXPECT_EQ(WeightsOf(Ok(Load(folder / "out.pb"))), Numbers({3}));
}

TEST_F(FineTuningCommand, NamesABadLabelWithItsArrayAndExample) {
  const Tensor ones = MakeTensor({2, 2}, {1, 1, 1, 1}, kInt64);
  Ok(SaveNpz({{"input_ids", ones},
              {"attention_mask", ones},
              {"long", Tensor(kInt64, {2, 3})},
              {"labels", MakeTensor({2, 2}, {1, -100, 1, -1}, kInt64)}},
             folder / "data.npz"));
  const std::string flags = "--data data.npz --loss cross-entropy -o out.safetensors ";
  EXPECT_EQ(Wait(Start(flags)), 1);
  EXPECT_THAT(Errors(), HasSubstr("data.npz: the array \"labels\" has -1 in example 1"));
  EXPECT_EQ(Wait(Start(flags + "--ignore-label -1")), 1);
  EXPECT_THAT(Errors(), HasSubstr("has -100 in example 0"));
  EXPECT_EQ(Wait(Start(flags + "--labels long")), 1);
  EXPECT_THAT(Errors(), testing::AllOf(HasSubstr("--loss: "), testing::Not(HasSubstr(".cc"))));
  EXPECT_EQ(Wait(Start("--data data.npz --loss cross-entropy")), 2);
}

TEST_F(TrainCommand, RefusesToOverwriteItsInputs) {
  Prepare(Regression());
  EXPECT_EQ(Wait(Start("--data data.npz --loss loss -o ./model.pb")), 1);
  EXPECT_THAT(Errors(), HasSubstr("would overwrite its own input"));
}

TEST_F(TrainCommand, FindsWhatWouldStopTheSavingBeforeTheFirstStep) {
  Regression model;
  model.graph.Output("no ONNX operator",
                     SymmetricEigen(Tanh(model.graph.Parameter("m", {2, 2}, Ones()))).values);
  Prepare(model);
  fs::create_directory(folder / "taken.pb");
  for (const std::string out : {"out.onnx", "taken.pb", "absent/out.pb", "out.txt"}) {
    EXPECT_EQ(Wait(Start("--data data.npz --loss loss -o " + out)), 1);
    EXPECT_THAT(Errors(),
                testing::AllOf(HasSubstr(" " + out + ": "), testing::Not(HasSubstr("epoch"))));
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / ""), {}), 4);
}

TEST_F(TrainCommand, LeftoverCheckpointsServeOnlyTheirOwnRun) {
  Regression model;
  Prepare(model);
  const std::string flags = "--optimizer sgd --batch 2 --epochs 8 --learning-rate ";
  const Numbers expected = Trained(flags + "0.05");
  EXPECT_EQ(Wait(Start(kUsual + flags + "300")), 1);

  model.arrays.at("y") = RandomTensor({43}, 9, kFloat64);
  Prepare(model);
  EXPECT_EQ(Wait(Start(kUsual + flags + "0.05")), 1);
  EXPECT_THAT(Errors(), HasSubstr("trained on other data"));

  Prepare(Regression());
  EXPECT_EQ(Trained(flags + "0.05"), expected);
  EXPECT_FALSE(fs::exists(folder / "out.pb.checkpoints"));
}

TEST_F(TrainCommand, ResumesToTheSameBitsWhereverItIsKilled) {
  Prepare(Regression(LossReduce::kMeanByWeight, 0.3));
  const std::string flags =
      "--epochs 6 --batch 4 --checkpoint-every 2 --schedule cosine --validation data.npz "
      "--patience 3";
  const Numbers expected = Trained(flags);
  std::mt19937 random(1);
  int killed = 0;
  for (int attempt = 0; killed < 50 && attempt < 500; ++attempt) {
    const pid_t child = Start(kUsual + flags);
    const std::string step = std::to_string(2 + 2 * (random() % 20));
    AwaitFile(child, "out.pb.checkpoints/step-" + std::string(9 - step.size(), '0') + step +
                         ".safetensors");
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    kill(child, SIGKILL);
    killed += Wait(child) == -1 ? 1 : 0;
    ASSERT_EQ(Trained(flags), expected) << "after step " << step;
  }
  EXPECT_EQ(killed, 50);
}

class Mpi : public TrainCommand {
 protected:
  void SetUp() override {
    if (!kHasMpi) GTEST_SKIP() << "this build has no MPI";
  }
};

// 43 examples make five minibatches of 8 and one of 3, so ranks get short ones and none.
TEST_F(Mpi, RanksMatchOneProcessOnTheSameGlobalBatches) {
  for (const LossReduce reduce : kReducingModes) {
    Prepare(Regression(reduce));
    const std::string flags = "--epochs 3 --no-shuffle --optimizer momentum --batch ";
    for (const int ranks : {2, 3, 4}) {
      EXPECT_TRUE(Near(Trained(flags + "8", MpiRun(ranks)),
                       Trained(flags + std::to_string(8 * ranks)), 1e-10))
          << ranks << " ranks";
    }
  }
}

// With the same mask on both ranks, an element would be kept by both or by neither.
TEST_F(Mpi, RanksDrawDifferentMasks) {
  Graph graph;
  graph.Output("loss", Mean(Dropout(graph.Input("x", kFloat32, {"batch", 1}) *
                                    graph.Parameter("w", {64}, Zeros()))));
  Ok(Save(graph, folder / "model.pb"));
  Ok(SaveNpz({{"x", MakeTensor({2, 1}, {1, 1})}}, folder / "data.npz"));
  const Numbers weights = Trained("--batch 1 --optimizer sgd --learning-rate 64", MpiRun(2));
  EXPECT_THAT(std::set(weights.begin(), weights.end()), testing::ElementsAre(-2, -1, 0));
}

TEST_F(Mpi, AveragingAfterEachPlainStepEqualsSummingGradients) {
  Regression model(LossReduce::kMeanByWeight);
  std::ranges::fill(model.arrays.at("weights").values<double>(), 1);
  Prepare(model);
  const std::string flags = "--epochs 2 --batch 8 --optimizer sgd";
  const Numbers summed = Trained(flags, MpiRun(4));
  EXPECT_TRUE(Near(Trained(flags + " --average-every 1", MpiRun(4)), summed, 1e-10));
  EXPECT_TRUE(Near(Trained(flags + " --average-every 2", MpiRun(4)), summed, 1e-2));
}

TEST_F(Mpi, OneRanksBadDataEndsTheJob) {
  Regression model;
  model.arrays.at("y").values<double>()[25] = kNan;
  Prepare(model);
  EXPECT_NE(Wait(Start(std::string(kUsual) + "--batch 8 --no-shuffle", MpiRun(2))), 0);
  EXPECT_THAT(Errors(), testing::ContainsRegex("step 2: .*not finite"));
}

TEST_F(Mpi, KillingARankEndsTheJobAndItResumesWithAnyNumberOfRanks) {
  Prepare(Regression(LossReduce::kMeanByWeight, 0.3));
  const std::string flags = "--batch 4 --checkpoints run --epochs ";
  // The second rank tells its process id, and then becomes the command.
  const std::string telling = R"( sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec "$0" "$@"')";
  const pid_t job = Start(kUsual + flags + "1000000 --accumulate 2", MpiRun(2) + telling);
  ASSERT_TRUE(AwaitFile(job, "run/step-000000009.safetensors")) << Errors();
  kill(std::stoi(ReadWholeFile(folder / "pid1")), SIGKILL);
  EXPECT_NE(Wait(job), 0);

  int64_t steps = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder / "run")) {
    if (const std::string name = file.path().filename(); name.starts_with("step-")) {
      steps = std::max<int64_t>(steps, std::stoll(name.substr(5)));
    }
  }
  const std::string epochs = std::to_string(steps / 3 + 2);
  const Numbers resumed = Trained(flags + epochs, MpiRun(4));
  EXPECT_THAT(Errors(), HasSubstr("resuming after step"));
  EXPECT_TRUE(Near(resumed, Trained("--batch 4 --accumulate 4 --epochs " + epochs), 1e-8));
}

TEST_F(Mpi, RanksGiveTheWholeBatchsLossWhateverItsForm) {
  Regression model;
  const Value errors = model.predictions - model.labels;
  model.graph.Output("other", Sqrt(Sum(Square(errors))) + Var(errors) +
                                  L2Loss(Ok(model.graph.Find("out/weights"))));
  Prepare(model);
  const auto trained = [&](const std::string& batch, const std::string& launcher) {
    const std::string flags = "--data data.npz --loss other -o out.pb --no-shuffle --batch ";
    EXPECT_EQ(Wait(Start(flags + batch, launcher)), 0) << Errors();
    return WeightsOf(Ok(Load(folder / "out.pb")));
  };
  EXPECT_TRUE(Near(trained("8", MpiRun(4)), trained("32", ""), 1e-10));
}

}  // namespace
}  // namespace pullback
