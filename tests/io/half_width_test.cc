// Weights that are stored in 16 bits, from loading through training to saving.
#include "cuda/gpu_test.h"
#include "support/onnx_model.h"

namespace pullback {
namespace {

constexpr int64_t kWords = 200;
constexpr int64_t kWidth = 128;

class HalfWidth : public OnnxModelTest {
 protected:
  // An embedding, a gain and a tied head.
  HalfWidth() {
    Input("x", kInt64, {"batch"});
    Stored("table", table.Cast(kBFloat16));
    Stored("gain", RandomTensor({kWidth}, 2).Cast(kFloat16));
    Op("Gather", {"table", "x"}, "rows");
    Attribute(Op("Cast", {"rows"}, "wide_rows"), "to").set_i(onnx::TensorProto::FLOAT);
    Attribute(Op("Cast", {"gain"}, "wide_gain"), "to").set_i(onnx::TensorProto::FLOAT);
    Attribute(Op("Cast", {"table"}, "wide_table"), "to").set_i(onnx::TensorProto::FLOAT);
    Op("Mul", {"wide_rows", "wide_gain"}, "scaled");
    Op("Transpose", {"wide_table"}, "head");
    Op("MatMul", {"scaled", "head"}, "y");
    graph = Ok(Imported());
    expected = ComputePlainly(graph, {Named("y")}, {{"x", x}})[0].ToDoubles();
  }

  Value Named(const std::string& name) const { return Ok(graph.Find(name)); }
  static DType StorageOf(const Graph& of, const std::string& name) {
    return Ok(of.state().StorageOf(name));
  }
  Program Step(const MinimizeOptions& options = {}) {
    return Ok(Compile(graph, {Minimize(Sum(Named("y")), Sgd{1e-6}, options)}));
  }

  const Tensor table = RandomTensor({kWords, kWidth}, 1).Cast(kBFloat16).Cast(kFloat32);
  const Tensor x = MakeTensor({3}, {5, 199, 0}, kInt64);
  Graph graph;
  Numbers expected;
};

TEST_F(HalfWidth, WeightsAreFloat32ToGraphsButAreNeverCopiedSo) {
  EXPECT_EQ(Named("table").dtype(), kFloat32);
  EXPECT_TRUE(SameBits({Ok(graph.state().Get("table"))}, {table}));
  EXPECT_EQ(StorageOf(graph, "table"), kBFloat16);
  EXPECT_EQ(StorageOf(graph, "gain"), kFloat16);
  EXPECT_TRUE(Near(ResultOf(graph, x), expected, 1e-5));
  for (const int64_t batch : {1, 3, 20}) {
    const PlanSummary plan = Ok(Ok(CompileOutputs(graph)).Summarize({{"batch", batch}}));
    EXPECT_LT(plan.arena_bytes + plan.scratch_bytes, table.byte_size() / 2) << batch;
  }
}

TEST_F(HalfWidth, FilesKeepTheStorage) {
  for (const std::string name : {"m.pb", "m.pbtxt", "m.onnx"}) {
    Ok(Save(graph, folder / name));
    const Graph again = Ok(Load(folder / name));
    EXPECT_EQ(StorageOf(again, "table"), kBFloat16) << name;
    EXPECT_EQ(StorageOf(again, "gain"), kFloat16) << name;
    EXPECT_TRUE(Near(ResultOf(again, x), expected, 1e-5)) << name;
  }
  EXPECT_LT(std::filesystem::file_size(folder / "m.pb"), 0.55 * table.byte_size());
  EXPECT_THAT(ReadWholeFile(folder / "m.pbtxt"), testing::StartsWith("format_version: 2"));
  Ok(Save(graph, folder / "m.c", {.dims = {{"batch", 1}}}));
}

TEST_F(HalfWidth, WeightsFilesKeepTheStorage) {
  Ok(SaveWeights(graph, folder / "w.safetensors"));
  EXPECT_EQ(Ok(LoadSafetensors(folder / "w.safetensors")).at("table").dtype(), kBFloat16);
  Ok(SaveWeights(graph, folder / "w.npz"));
  EXPECT_TRUE(SameBits({Ok(LoadNpz(folder / "w.npz")).at("table")}, {table}));

  Graph own;
  const Value sum = Sum(own.Parameter("table", {kWords, kWidth}, Zeros()));
  Tensor total(kFloat32, {});
  {
    Runner runner = Ok(Ok(Compile(own, {sum})).Prepare({}, {total}));
    Ok(LoadWeights(own, folder / "w.safetensors", {.allow_extra = true}));
    Ok(runner.Run());
  }
  Ok(LoadWeights(own, folder / "w.safetensors", {.allow_extra = true}));
  EXPECT_EQ(StorageOf(own, "table"), kBFloat16);
  EXPECT_TRUE(Near(Compute(own, {sum})[0], total.ToDoubles(), 1e-4));
}

TEST_F(HalfWidth, TrainingResumesExactlyHoweverItsFrozenWeightsAreStored) {
  const auto train = [&](DType storage, int64_t epochs, const CheckpointOptions& checkpoints) {
    graph = Ok(Imported());
    Ok(graph.state().StoreAs("gain", storage));
    const Goal goal = {Mean(Square(Named("y"))), Adam{1e-5}, {.frozen = {Named("gain")}}};
    const Dataset data = Ok(TensorDataset({{"x", x}}));
    Ok(Train(graph, {goal}, data,
             {.epochs = epochs, .checkpoints = checkpoints, .show_progress = false}));
    EXPECT_EQ(StorageOf(graph, "gain"), storage);
    return Ok(graph.state().Get("table"));
  };
  const Tensor unbroken = train(kFloat16, 3, {});
  for (const bool save_frozen : {false, true}) {
    const CheckpointOptions checkpoints = {.folder = folder / (save_frozen ? "all" : "trained"),
                                           .save_frozen = save_frozen};
    train(kFloat32, 1, checkpoints);
    train(kFloat16, 2, checkpoints);
    EXPECT_TRUE(SameBits({train(kFloat16, 3, checkpoints)}, {unbroken}));
  }
}

TEST_F(HalfWidth, OnlyFloat32IsStoredOtherwise) {
  const auto load = [&](int version, const std::string& fields) {
    return Load(folder.Write("g.pbtxt", "format_version: " + std::to_string(version) +
                                            " graph { parameter { name: 'w' values: 1.001 " +
                                            fields + " } }"));
  };
  EXPECT_TRUE(Near(Ok(Ok(load(2, "stored_as: BFLOAT16")).state().Get("w")), {1}, 0));
  EXPECT_THAT(load(1, "stored_as: BFLOAT16"), FailsWith("stored_as needs format version 2"));
  EXPECT_THAT(load(2, "stored_as: INT8"), FailsWith("float32 cannot be stored as int8"));
  graph.Variable("large", Tensor::Scalar(1e5F));
  EXPECT_THAT(graph.state().StoreAs("large", kFloat16), FailsWith("too large for float16"));
  graph.Variable("count", {}, Zeros(), kInt32);
  EXPECT_THAT(graph.state().StoreAs("count", kFloat16), FailsWith("cannot be stored as float16"));
}

TEST_F(HalfWidth, WhatTrainsIsWidenedAndEarlierProgramsFollow) {
  const Program inference = Ok(CompileOutputs(graph));
  const State before = Ok(graph.state().Clone());
  const Program step = Step({.frozen = {Named("gain")}});
  EXPECT_EQ(StorageOf(graph, "table"), kFloat32);
  EXPECT_EQ(StorageOf(graph, "gain"), kFloat16);
  Ok(step.Run({{"x", x}}));
  const Tensor trained = Ok(graph.state().Get("table"));
  EXPECT_FALSE(SameBits({trained}, {table}));
  EXPECT_TRUE(Near(trained, table.ToDoubles(), 1e-4));  // Less than bfloat16 could tell.
  EXPECT_TRUE(SameBits(Ok(inference.Run({{"x", x}})), {ResultOf(graph, x)}));
  EXPECT_TRUE(Near(Ok(inference.Run({{"x", x}}, {.state = &before}))[0], expected, 1e-5));
  Ok(step.Run({{"x", x}}, {.state = &before}));
  EXPECT_TRUE(SameBits({Ok(before.Get("table"))}, {trained}));

  Ok(graph.state().StoreAs("table", kBFloat16));
  EXPECT_TRUE(Near(Ok(inference.Run({{"x", x}}))[0], expected, 1e-4));
  Ok(step.Run({{"x", x}}));
  EXPECT_EQ(StorageOf(graph, "table"), kFloat32);
}

TEST_F(HalfWidth, SettingAndBlendingWidenOnlyWhatWouldBeRounded) {
  State state = graph.state();
  State average = Ok(state.Clone());
  Ok(state.Set("table", table));
  EXPECT_EQ(StorageOf(graph, "table"), kBFloat16);
  const Tensor gain = RandomTensor({kWidth}, 3);
  Ok(state.Set("gain", gain));
  EXPECT_TRUE(SameBits({Ok(state.Get("gain"))}, {gain}));
  Ok(average.BlendFrom(state, 0.01));
  EXPECT_EQ(Ok(average.StorageOf("table")), kBFloat16);
  EXPECT_EQ(Ok(average.StorageOf("gain")), kFloat32);
}

TEST_F(HalfWidth, ARunnerWhoseWeightsWereWidenedSaysSo) {
  graph.Parameter("unused", {2}, Ones());
  Tensor y(kFloat32, {3, kWords});
  Runner runner = Ok(Ok(CompileOutputs(graph)).Prepare({{"x", x}}, {y}));
  Ok(graph.state().StoreAs("unused", kFloat16));
  Ok(runner.Run());
  EXPECT_TRUE(Near(y, expected, 1e-5));
  Step();
  EXPECT_THAT(runner.Run(), FailsWith("the runner must be prepared again"));
}

TEST_F(HalfWidth, ANanInAWeightIsFound) {
  Tensor gain = Ok(graph.state().Get("gain"));
  gain.values<float>()[7] = kInf;
  Ok(graph.state().Set("gain", gain));
  EXPECT_THAT(Ok(CompileOutputs(graph, {.check_finite = true})).Run({{"x", x}}),
              FailsWith("it holds an infinity"));
}

using CudaHalfWidth = GpuTest;

TEST_F(CudaHalfWidth, QueuedRunsFollowTheStorage) {
  const Value weight = graph.Parameter("w", Tensor::Vector({1.0F, 2.0F}));
  Ok(graph.state().StoreAs("w", kBFloat16));
  const Program doubled = Ok(Compile(graph, {2 * weight}, OnGpu()));
  Tensor before(kFloat32, {2});
  Tensor after(kFloat32, {2});
  Ok(doubled.Enqueue({}, {before}));
  Compute(graph, {Minimize(Sum(weight), Sgd{1e-4})}, {}, OnGpu());
  Ok(doubled.Enqueue({}, {after}));
  Ok(doubled.Flush());
  EXPECT_TRUE(Near(before, {2, 4}, 0));
  EXPECT_TRUE(Near(after, {1.9998, 3.9998}));
}

}  // namespace
}  // namespace pullback
