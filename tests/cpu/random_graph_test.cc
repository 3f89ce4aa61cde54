// Seeded random graphs: the optimized plan against the plain evaluator, and derivatives against
// finite differences.
#include "support/random_graph.h"

#include "support/seeds.h"

namespace pullback {
namespace {

void ExpectPlansMatchThePlainEvaluator(uint64_t seed, const std::vector<int64_t>& sizes,
                                       int64_t most_elements, bool transforms = false,
                                       const RandomExtras& extras = {}) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  const RandomGraph random(seed, sizes, most_elements, transforms, extras);
  const Values outputs = random.WithGradients();
  const std::vector<Tensor> expected = ComputePlainly(random.graph, outputs, random.feeds, true);
  const std::vector<std::string> sets = InstructionSets();
  for (const CompileOptions& options : {CompileOptions{.training = true},
                                        CompileOptions{.training = true,
                                                       .instruction_set = sets[seed % sets.size()],
                                                       .fuse = seed % 3 != 0,
                                                       .machine_code = seed % 5 != 0}}) {
    random.graph.state().set_step(0);
    const std::vector<Tensor> actual = Compute(random.graph, outputs, random.feeds, options);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].shape(), expected[i].shape());
      ASSERT_TRUE(Near(actual[i], expected[i].ToDoubles(), extras.dtype == kFloat32 ? 2e-4 : 1e-8))
          << "output " << i;
    }
  }
}

TEST(RandomGraphs, SmallAndEmptyShapesMatchThePlainEvaluator) {
  for (const uint64_t seed : Seeds(1000)) {
    ExpectPlansMatchThePlainEvaluator(seed, {0, 1, 1, 2, 2, 3, 3, 5, 7, 17}, 3000);
  }
}

TEST(RandomGraphs, ShapesOfManyTilesMatchThePlainEvaluator) {
  for (const uint64_t seed : Seeds(300)) {
    ExpectPlansMatchThePlainEvaluator(seed, {1, 3, 8, 16, 24, 33, 64, 130, 257, 1000}, 70'000);
  }
}

TEST(RandomGraphs, TransformsMatchThePlainEvaluatorAndFiniteDifferences) {
  const std::vector<int64_t> sizes = {0, 1, 2, 2, 3, 3, 5};
  for (const uint64_t seed : Seeds(200)) {
    ExpectPlansMatchThePlainEvaluator(seed, sizes, 300, true);
    const RandomGraph random(seed, sizes, 300, true);
    const GradientReport report = Ok(CheckGradients(random.graph, random.outputs, random.feeds,
                                                    {.order = 1, .most_elements = 8}));
    EXPECT_TRUE(report.passed) << "seed " << seed << ": " << report.ToString();
  }
}

TEST(RandomGraphs, LoopsConvolutionsAndSingularPointsMatchThePlainEvaluatorInBothDTypes) {
  for (const uint64_t seed : Seeds(400)) {
    ExpectPlansMatchThePlainEvaluator(seed, {0, 1, 2, 2, 3, 3, 5, 7, 17}, 1000, seed % 4 < 2,
                                      {.dtype = seed % 2 == 0 ? kFloat32 : kFloat64,
                                       .control_flow = true,
                                       .convolutions = true,
                                       .singular_points = true});
  }
}

// The plain evaluator stores nothing, so it is asked for the operands of the updates.
TEST(RandomGraphs, EveryUpdateReadsTheStateFromBeforeTheRun) {
  for (const uint64_t seed : Seeds(200)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomGraph random(seed, {0, 1, 2, 3, 5, 17, 64}, 5000, false,
                             {.control_flow = true, .convolutions = true, .state = true});
    Values outputs = random.WithGradients();
    for (const auto& [name, next] : random.updates) outputs.push_back(next);
    const std::vector<Tensor> expected = ComputePlainly(random.graph, outputs, random.feeds, true);
    outputs.resize(outputs.size() - random.updates.size());
    outputs.insert(outputs.end(), random.updating.begin(), random.updating.end());
    std::vector<Tensor> actual = Compute(random.graph, outputs, random.feeds, {.training = true});
    actual.resize(actual.size() - random.updating.size());
    for (const auto& [name, next] : random.updates) {
      actual.push_back(Ok(random.graph.state().Get(name)));
    }
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(Near(actual[i], expected[i].ToDoubles(), 1e-8)) << "output " << i;
    }
  }
}

TEST(RandomGraphs, GradcheckThroughLoopsConvolutionsAndSingularPoints) {
  for (const uint64_t seed : Seeds(300)) {
    const RandomGraph random(
        seed, {1, 2, 2, 3, 3, 4}, 100, false,
        {.control_flow = seed % 2 == 0, .convolutions = true, .singular_points = true});
    const GradientReport report =
        Ok(CheckGradients(random.graph, random.outputs, random.feeds, {.most_elements = 4}));
    EXPECT_TRUE(report.passed) << "seed " << seed << ": " << report.ToString();
  }
}

TEST(RandomGraphs, Gradcheck) {
  for (const uint64_t seed : Seeds(300)) {
    const RandomGraph random(seed, {0, 1, 2, 2, 3, 3, 5, 7}, 300);
    const GradientReport report =
        Ok(CheckGradients(random.graph, random.outputs, random.feeds, {.most_elements = 8}));
    EXPECT_TRUE(report.passed) << "seed " << seed << ": " << report.ToString();
  }
}

}  // namespace
}  // namespace pullback
