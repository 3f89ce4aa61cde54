// What BatchNorm's gradient hides. The op table has its values.
#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

class BatchNormGradient : public GraphTest {
 protected:
  Value Normalized(Value x) {
    const auto each = [&](double value) { return Vector(Numbers(x.dim(-1).size(), value)); };
    return BatchNorm(x, 1, 0, Copy(each(0)), Copy(each(1)), {.epsilon = 0});
  }
  Tensor Gradient(Value y, Value x, bool training) {
    return Compute(graph, {Grad(Sum(y), x)}, {}, {.training = training})[0];
  }
};

TEST_F(BatchNormGradient, InInferenceEachElementIsHiddenAlone) {
  const Value x = Data({3, 1}, {0, 4, kNan});
  const Value weights = Data({3, 1}, {1, 1, 0});
  EXPECT_TRUE(Near(Gradient(weights * Relu(Normalized(Sqrt(x) - 1)), x, false), {0, 0.25, 0}));
}

TEST_F(BatchNormGradient, InTrainingAHiddenExampleStillCountsInTheStatistics) {
  const Value x = Data({3, 1}, {1, 2, 6});
  const Value weights = Data({3, 1}, {1, -2, 0});
  const Tensor expected = Gradient(weights * Standardize(x, {{0}, 0}), x, true);
  ASSERT_NE(expected.ToDoubles()[2], 0);
  EXPECT_TRUE(Near(Gradient(weights * Normalized(x), x, true), expected.ToDoubles()));
}

TEST_F(BatchNormGradient, InTrainingAnUnusedChannelIsHidden) {
  const Value x = Data({2, 2}, {1, kNan, 3, 5});
  const Value chosen = Where(Data({2, 2}, {1, 0, 0, 0}, kBool), Normalized(x), 0);
  EXPECT_TRUE(Near(Gradient(chosen, x, true), {0, 0, 0, 0}));
}

TEST_F(BatchNormGradient, AReluAfterItMakesNoEarlierConvolutionFollowAMask) {
  const Value filters = Data(Tensor(kFloat32, {3, 3, 1, 32}));
  Value h = Data(Tensor(kFloat32, {8, 12, 12, 32}));
  for (int layer = 0; layer < 2; ++layer) h = Relu(Normalized(Conv(h, filters, {.groups = 32})));
  const Program program = Ok(Compile(graph, {Grad(Sum(h), filters)}, {.training = true}));
  EXPECT_EQ(Count(Ok(program.Summarize()), "ChannelProduct"), 5);
}

}  // namespace
}  // namespace pullback
