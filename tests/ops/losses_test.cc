#include <cmath>

#include "support/testing.h"

namespace pullback {
namespace {

using enum LossReduce;

// The cases are those of libnd4j's tests, with the values recomputed.
class Losses : public GraphTest {
 protected:
  Value Counting(double scale) {
    Numbers values;
    for (int i = 1; i <= 24; ++i) values.push_back(scale * i);
    return Data({2, 3, 4}, values, kFloat64);
  }
  Value Bits() {
    return Data({2, 3, 4}, {0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 0, 1, 0},
                kFloat64);
  }

  testing::AssertionResult ModesGive(const std::function<Value(LossReduce)>& loss,
                                     const Numbers& expected) {
    return Gives(Stack({loss(kSum), loss(kMeanByWeight), loss(kMeanByNonzeroWeightCount)}),
                 expected);
  }
};

TEST_F(Losses, SquaredErrorMatchesTheReference) {
  EXPECT_TRUE(
      ModesGive([&](LossReduce r) { return SquaredError(Counting(0.5), Counting(1), {0.5, r}); },
                {612.5, 51.041667, 25.520833}));
  const Value weights = Data({2, 3, 1}, {0, 0, 0, 0.5, 0.5, 0.5}, kFloat64);
  EXPECT_TRUE(ModesGive(
      [&](LossReduce r) { return SquaredError(Counting(0.5), Counting(1), {weights, r}); },
      {531.25, 88.541667, 44.270833}));
}

TEST_F(Losses, HuberMatchesTheReference) {
  EXPECT_TRUE(
      ModesGive([&](LossReduce r) { return Huber(Counting(1), Counting(0.1), {0.1, 0.5, r}); },
                {13.44, 1.12, 0.56}));
}

TEST_F(Losses, HingeMatchesTheReference) {
  EXPECT_TRUE(ModesGive([&](LossReduce r) { return Hinge(Counting(1), Bits(), {0.5, r}); },
                        {83, 6.916667, 3.458333}));
}

TEST_F(Losses, LogLossMatchesTheReference) {
  EXPECT_TRUE(ModesGive(
      [&](LossReduce r) {
        return LogLoss(Counting(0.04), Counting(1), {.weights = 0.5, .reduce = r});
      },
      {-113.886428, -9.490536, -4.745268}));
}

TEST_F(Losses, CrossEntropiesMatchTheReference) {
  EXPECT_TRUE(ModesGive(
      [&](LossReduce r) {
        return SigmoidCrossEntropy(Counting(0.1), Bits(), {.weights = 0.5, .reduce = r});
      },
      {11.218797, 0.934900, 0.467450}));
  EXPECT_TRUE(ModesGive(
      [&](LossReduce r) {
        return SoftmaxCrossEntropy(Counting(0.1), Bits(), {.weights = 0.5, .reduce = r});
      },
      {8.555213, 2.851738, 1.425869}));
}

TEST_F(Losses, CosineDistanceMatchesTheReference) {
  EXPECT_TRUE(ModesGive(
      [&](LossReduce r) { return CosineDistanceLoss(Counting(0) + 0.5, Counting(1), {2, 0.5, r}); },
      {-72, -24, -12}));
}

TEST_F(Losses, WeightsAreCountedAfterBroadcasting) {
  const Value identity = Data({3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1});
  EXPECT_TRUE(Gives(ReduceLoss(identity, {.weights = Data({1, 3}, {0.1, 0.2, 0.3})}), {0.6 / 9}));
}

TEST_F(Losses, SmoothingUsesTheClassAxis) {
  const Value logits = Data({1, 2, 4}, Numbers(8, 0));
  const Value labels = Data({1, 2}, {0, 3}, kInt64);
  EXPECT_TRUE(Gives(SoftmaxCrossEntropy(logits, OneHot(labels, 4), {.label_smoothing = 0.1}),
                    {std::log(4)}));
  EXPECT_TRUE(
      Gives(SparseSoftmaxCrossEntropy(logits, labels, {.label_smoothing = 0.1}), {std::log(4)}));
}

TEST_F(Losses, AZeroDenominatorGivesZeroLossAndZeroGradients) {
  const Value p = Vector({1, 2});
  for (const auto& [weights, mode] :
       {std::pair(Vector({0, 0}), kMeanByNonzeroWeightCount),
        std::pair(Vector({0, 0}), kMeanByWeight), std::pair(Vector({1, -1}), kMeanByWeight)}) {
    const Value loss = SquaredError(p, Vector({5, 5}), {weights, mode});
    EXPECT_TRUE(Gives(loss, {0}));
    for (const Value gradient : Grad(loss, p, weights)) EXPECT_TRUE(Gives(gradient, {0, 0}));
  }
  EXPECT_TRUE(Gives(SquaredError(Vector({}), Vector({})), {0}));
}

TEST_F(Losses, ZeroWeightHidesNanLoss) {
  using Loss = std::function<Value(Value p, Value y, Value per_row)>;
  const auto column = [](Value w) { return Unsqueeze(w, 1); };
  const std::vector<Loss> losses = {
      [&](Value p, Value y, Value w) { return SquaredError(p, y, {column(w)}); },
      [&](Value p, Value y, Value w) { return AbsoluteDifference(p, y, {column(w)}); },
      [&](Value p, Value y, Value w) { return Huber(p, y, {.weights = column(w)}); },
      [&](Value p, Value y, Value w) { return Hinge(p, y, {column(w)}); },
      [&](Value p, Value y, Value w) { return LogLoss(p, y, {.weights = column(w)}); },
      [&](Value p, Value y, Value w) {
        return LogPoisson(p, y, {.full = true, .weights = column(w)});
      },
      [&](Value p, Value y, Value w) { return SigmoidCrossEntropy(p, y, {.weights = column(w)}); },
      [&](Value p, Value y, Value w) { return CosineDistanceLoss(p, y, {.weights = column(w)}); },
      [](Value p, Value y, Value w) { return SoftmaxCrossEntropy(p, y, {.weights = w}); },
      [](Value p, Value y, Value w) {
        return SparseSoftmaxCrossEntropy(p, ArgMax(y, {.axes = {1}}), {.weights = w});
      },
      [](Value p, Value y, Value w) { return KlDivergence(p, y, {.weights = w}); },
      [](Value p, Value y, Value w) { return PairwiseSquaredError(p, y, {w}); }};
  const Value clean = Data({2, 2}, {0.3, 0.6, 0.5, 0.5});
  const Value spoilt = Data({2, 2}, {0.3, 0.6, kNan, kInf});
  const Value weights = Vector({2, 0});
  for (const Loss& loss : losses) {
    const Value expected = loss(clean, Data({2, 2}, {0, 1, 1, 0}), weights);
    const Value actual = loss(spoilt, Data({2, 2}, {0, 1, kNan, 0}), weights);
    EXPECT_TRUE(Gives(actual, Compute(graph, {expected})[0].ToDoubles()));
    EXPECT_TRUE(
        Gives(Grad(actual, spoilt), Compute(graph, {Grad(expected, clean)})[0].ToDoubles()));
  }
}

TEST_F(Losses, PredictionsAndLabelsMustHaveOneShape) {
  SquaredError(Data({2, 1}, {1, 2}), Vector({1, 2}));
  EXPECT_THAT(graph.status(), FailsWith("predictions and labels differ in shape: [2, 1] and [2]"));
}

TEST_F(Losses, WeightsMustHaveTheRankOfTheLoss) {
  ReduceLoss(Data({2, 2}, {1, 2, 3, 4}), {Vector({1, 2})});
  EXPECT_THAT(
      graph.status(),
      FailsWith("the weights [2] must be a scalar, or have the rank of the unreduced loss [2, 2]"));
}

TEST_F(Losses, ALabelOutOfRangeFailsTheRun) {
  for (const double label : {-1, 2}) {
    EXPECT_THAT(RunStatus(SparseSoftmaxCrossEntropy(Data({1, 2}, {0, 0}), Vector({label}, kInt64))),
                FailsWith("SparseSoftmaxCrossEntropy: a label is outside [0, 2)"));
  }
}

TEST_F(Losses, ABadLabelIsShownWithItsInputAndTheUsersLine) {
  const Value labels = graph.Input("targets", kInt32, {"batch"});
  const Value logits = Broadcast(graph.Parameter("logits", {3}, Zeros()), {"batch", 3});
  const Value step = Minimize(SparseSoftmaxCrossEntropy(logits, labels), Sgd());
  EXPECT_THAT(Ok(Compile(graph, {step})).Run({{labels, MakeTensor({3}, {-100, 7, 9}, kInt32)}}),
              testing::AllOf(FailsWith("losses_test.cc:"),
                             FailsWith("a label is outside [0, 3): it is 7, from \"targets\"")));
}

TEST_F(Losses, TheIgnoredLabelAddsNothingEvenIfItsLogitsAreNan) {
  const Value logits = Data({3, 2}, {0, 0, kNan, 1, 0, 0});
  const Value loss = SparseSoftmaxCrossEntropy(logits, Vector({0, -100, 1}, kInt64));
  EXPECT_TRUE(Gives(loss, {std::log(2)}));
  EXPECT_TRUE(Gives(Grad(loss, logits), {-0.25, 0.25, 0, 0, 0.25, -0.25}));
  const Value of_nothing = SparseSoftmaxCrossEntropy(logits, Vector({-100, -100, -100}, kInt64));
  EXPECT_TRUE(Gives(of_nothing, {0}));
  EXPECT_TRUE(Gives(Grad(of_nothing, logits), Numbers(6, 0)));
}

}  // namespace
}  // namespace pullback
