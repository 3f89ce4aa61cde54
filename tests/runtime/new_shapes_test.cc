#include <numeric>

#include "cpu/executor/run_memory.h"
#include "runtime/describe_program.h"
#include "runtime/plan_in_parts.h"
#include "support/emitting.h"

namespace pullback {
namespace {

using internal::Plan;
using internal::Sharing;

// Layers that attend to a cache of their own. The weights are read transposed, and so are packed.
class CachedDecoder : public GraphTest {
 protected:
  static constexpr int kLayers = 12;
  static constexpr int64_t kWidth = 128;

  void Build(const std::function<Value(Value)>& on_scores = [](Value x) { return x; }) {
    Value h = graph.Input("x", kFloat32, {"length", kWidth});
    h += Sin(graph.DimValue("past", kFloat32));
    for (int layer = 0; layer < kLayers; ++layer) {
      const NameScope scope(graph, "layer" + std::to_string(layer));
      const auto project = [&](const char* name, Value x) {
        return MatMul(x, Transpose(graph.Parameter(name, {kWidth, kWidth}, LecunNormal())));
      };
      const Value past = graph.Input("cache", kFloat32, {"past", kWidth});
      const Value cache = Concat({past, project("keys", h)}, 0);
      const Value scores = on_scores(MatMul(project("queries", h), Transpose(cache)) / kWidth);
      h = Tanh(h + project("out", MatMul(Softmax(scores), cache)));
      outputs.push_back(cache);
    }
    outputs.push_back(h);
  }

  std::vector<Feed> FeedsOf(int64_t length, int64_t past) {
    arrays = {RandomTensor({length, kWidth}, 0)};
    for (int i = 1; i <= kLayers; ++i) arrays.push_back(RandomTensor({past, kWidth}, i));
    std::vector<Feed> feeds;
    for (const NamedValue& input : graph.inputs()) {
      feeds.emplace_back(input.value, arrays[feeds.size()]);
    }
    return feeds;
  }

  Plan PlanFor(const DimBindings& dims, const Plan* earlier = nullptr) {
    const auto [source, signature] = internal::DescribeProgram(graph, outputs, false, "");
    return PlanInParts(Split(source, signature).value(),
                       {internal::AvailableInstructionSets().front(), true, false}, dims,
                       signature.DenseBoundary(), 1, Sharing::kAlike, earlier);
  }

  Values outputs;
  std::vector<Tensor> arrays;
};

TEST_F(CachedDecoder, ALongerCacheIsPlannedOnceForAllLayersAndTheRestNotAgain) {
  Build();
  const Plan first = PlanFor({{"length", 1}, {"past", 5}});
  const Plan second = PlanFor({{"length", 1}, {"past", 6}}, &first);
  std::set<const Plan*> fresh;
  for (const internal::Part& part : second.parts) fresh.insert(part.plan.get());
  for (const internal::Part& part : first.parts) fresh.erase(part.plan.get());
  EXPECT_GT(second.parts.size(), 2 * kLayers);
  EXPECT_EQ(fresh.size(), 2);  // The position, and the attention.
}

TEST_F(CachedDecoder, GivesWhatOnePlanGives) {
  Build();
  outputs.insert(outputs.end(), {outputs[0], graph.inputs()[0].value, graph.parameters()[0].value});
  const Program program = Ok(Compile(graph, outputs));
  const Program whole = Ok(Compile(graph, outputs, {.fuse = false}));
  for (const auto& [length, past] : {std::pair(7, 0), {1, 7}, {1, 8}, {7, 9}, {1, 7}}) {
    const std::vector<Feed> feeds = FeedsOf(length, past);
    EXPECT_TRUE(AllNear(Ok(program.Run(feeds)), Ok(whole.Run(feeds)), 1e-4)) << past;
    Ok(graph.state().Set("layer7/out", RandomTensor({kWidth, kWidth}, past, kFloat32, -0.1, 0.1)));
  }
}

TEST_F(CachedDecoder, HasTheSameBitsWhenProfiledOrPreparedAndAfterOtherShapes) {
  Build([](Value scores) { return Dropout(scores); });
  const Program program = Ok(Compile(graph, outputs, {.training = true}));
  const State start = Ok(graph.state().Clone());
  const auto run = [&](int64_t past, RunProfile* profile = nullptr) {
    const State state = Ok(start.Clone());
    return Ok(program.Run(FeedsOf(3, past), {.state = &state, .profile = profile}));
  };
  const std::vector<Tensor> expected = run(4);
  run(5);
  EXPECT_TRUE(SameBits(run(4), expected));
  RunProfile profile;
  EXPECT_TRUE(SameBits(run(4, &profile), expected));
  EXPECT_THAT(profile.ops, testing::Contains(testing::Field(&RunProfile::OpTime::source,
                                                            testing::HasSubstr("layer9"))));
  EXPECT_THAT(profile.group_seconds, testing::Each(testing::Gt(0)));

  std::vector<Tensor> prepared = run(4);
  for (Tensor& tensor : prepared) tensor = Tensor(tensor.dtype(), tensor.shape());
  const std::vector<MutableTensorView> views(prepared.begin(), prepared.end());
  Ok(Ok(program.Prepare(FeedsOf(3, 4), views)).Run());
  EXPECT_TRUE(SameBits(prepared, expected));
}

TEST_F(CachedDecoder, AFailureNamesItsOwnLayer) {
  Build([](Value scores) { return Check(scores, scores == scores, "a score is NaN"); });
  const std::vector<Feed> feeds = FeedsOf(1, 4);
  arrays[1 + 8].values<float>()[0] = kNan;
  EXPECT_THAT(Ok(Compile(graph, outputs)).Run(feeds), FailsWith("layer8"));
}

TEST_F(CachedDecoder, CanExtendItsCachesInPlace) {
  Build();
  const Program program = Ok(Compile(graph, outputs));
  const std::vector<Tensor> expected = Ok(program.Run(FeedsOf(1, 4)));
  std::vector<Feed> feeds = FeedsOf(1, 4);
  std::vector<Tensor> results;
  for (const Tensor& tensor : expected) results.emplace_back(tensor.dtype(), tensor.shape());
  for (int i = 0; i < kLayers; ++i) {
    std::ranges::copy(arrays[1 + i].values<float>(), results[i].values<float>().begin());
    feeds[1 + i].data = {results[i].values<float>().data(), {4, kWidth}};
  }
  Ok(program.RunInto(feeds, std::vector<MutableTensorView>(results.begin(), results.end())));
  EXPECT_TRUE(AllNear(results, expected, 1e-4));
}

TEST_F(CachedDecoder, PlansShareTheirPackedWeightsAndWorkingMemory) {
  Build();
  const Plan longer = PlanFor({{"length", 400}, {"past", 0}});
  const Plan shorter = PlanFor({{"length", 300}, {"past", 0}});
  const Plan unpacked = PlanFor({{"length", 0}, {"past", 0}});
  ASSERT_EQ(longer.packed.size(), 3 * kLayers);
  internal::StateStore& store = graph.state().store();
  internal::RunMemory memory;
  const auto finds_packed = [&](const Plan& plan) {
    internal::Workspace workspace(plan, 1);
    memory.Furnish(workspace);
    const bool packed = memory.IsPackedFrom(store);
    memory.NotePackedFrom(store);
    return packed;
  };
  EXPECT_FALSE(finds_packed(longer));
  const int64_t bytes = memory.bytes();
  EXPECT_TRUE(finds_packed(shorter));
  EXPECT_EQ(memory.bytes(), bytes);
  memory.ShrinkTo(0);
  EXPECT_LT(memory.bytes(), bytes);
  EXPECT_TRUE(finds_packed(longer));

  finds_packed(unpacked);
  memory.ShrinkTo(0);
  EXPECT_LT(memory.bytes(), kWidth * kWidth);
  EXPECT_FALSE(finds_packed(longer));
}

class AlikeLayers : public EmitterTest {
 protected:
  // A sum across the rows puts each layer in a stage of its own.
  Value Layers(const std::vector<double>& slopes) {
    Value h = Data(RandomTensor({256, 256}, 1));
    for (uint64_t seed = 2; const double slope : slopes) {
      const NameScope scope(graph, "layer" + std::to_string(seed));
      h = Sin(slope * (h - Mean(h, {.axes = {0}}))) * Erf(h + Data(RandomTensor({256}, seed++)));
    }
    return h;
  }

  int64_t CodeBytes(Value output) {
    return Ok(Ok(Compile(graph, {output})).Summarize()).code_bytes;
  }
};

TEST_F(AlikeLayers, ShareTheirMachineCode) {
  std::vector<double> different(12);
  std::iota(different.begin(), different.end(), 2);
  EXPECT_LT(2 * CodeBytes(Layers(std::vector<double>(12, 2))), CodeBytes(Layers(different)));
}

TEST_F(AlikeLayers, KeepTheirOwnArraysConstantsAndNames) {
  const Value y = Layers({2, 2, 3, 2, 3, 2});
  RunProfile profile;
  EXPECT_TRUE(AllNear(Ok(Ok(Compile(graph, {y})).Run({}, {.profile = &profile})),
                      Compute(graph, {y}, {}, {.machine_code = false}), 1e-4));
  for (const char* source : {"Erf \"layer3", "Erf \"layer5"}) {
    EXPECT_THAT(profile.ops, testing::Contains(testing::Field(&RunProfile::OpTime::source,
                                                              testing::HasSubstr(source))));
  }
}

}  // namespace
}  // namespace pullback
