#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

class Recompute : public GraphTest {
 protected:
  // The gradients of two layers that each normalize their batch.
  Values NormalizedLayers(int64_t rows) {
    Values parameters;
    const auto parameter = [&](const Extents& shape) {
      return parameters.emplace_back(Data(RandomTensor(shape, parameters.size())));
    };
    Value h = Data(RandomTensor({rows, 4}, 9));
    for (const int64_t width : {kWidth, int64_t{4}}) {
      h = Standardize(MatMul(h, parameter({h.dim(1).size(), width})), {.axes = {0}});
      h = h * parameter({width});
      h = Abs(h + parameter({width}));
    }
    return Grad(Mean(Square(h)), parameters);
  }

  static constexpr int64_t kWidth = 72;
};

TEST_F(Recompute, BatchNormalizationStoresOnlyItsInputAndOneGradient) {
  constexpr int64_t kRows = 16'384;
  const PlanSummary plan = Ok(Ok(Compile(graph, NormalizedLayers(kRows))).Summarize());
  EXPECT_LT(plan.arena_bytes, 3 * kRows * kWidth * SizeOf(kFloat32));
}

TEST_F(Recompute, GivesTheResultsOfThePlainEvaluator) {
  for (const int64_t rows : {2048, 2051}) {
    const Values gradients = NormalizedLayers(rows);
    const std::vector<Tensor> expected = ComputePlainly(graph, gradients);
    const std::vector<Tensor> actual = Compute(graph, gradients);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), 1e-4)) << i << " with " << rows;
    }
    EXPECT_TRUE(SameBits(Compute(graph, gradients, {}, {.threads = 1}), actual));
  }
}

TEST_F(Recompute, RepeatedValuesEqualTheFirstOnes) {
  const Value x = Data(RandomTensor({4096, 64}, 1));
  const Value y = x * Data(RandomTensor({64}, 2)) / Scalar(3) + Data(RandomTensor({64}, 3));
  const Value maxima = Any(y == Max(y, {{0}, true}), {{0}});
  EXPECT_TRUE(Gives(maxima, Numbers(64, 1)));
}

}  // namespace
}  // namespace pullback
