#include <algorithm>
#include <numeric>

#include "support/testing.h"

namespace pullback {
namespace {

constexpr int64_t kSize = 100'003;

class Dropping : public GraphTest {
 protected:
  std::vector<Tensor> Train(const Values& outputs, CompileOptions options = {}) {
    options.training = true;
    return Compute(graph, outputs, {}, options);
  }

  Value ones = graph.Variable("ones", {kSize}, Ones());
};

TEST_F(Dropping, DropsAtItsRateAndKeepsTheMean) {
  const Value y = Dropout(ones, {.rate = 0.3});
  const auto results = Train({Mean(DropoutMask(y)), Mean(y)});
  EXPECT_NEAR(results[0].item(), 0.7, 0.005);
  EXPECT_NEAR(results[1].item(), 1, 0.01);
}

TEST_F(Dropping, EachVariantHasItsMeanAndVariance) {
  const Value standard = graph.Variable("standard", {kSize}, Normal(0, 1));
  const auto moments = [&](Value y) { return Train({Stack({Mean(y), Var(y)})})[0]; };
  EXPECT_TRUE(Near(moments(AlphaDropout(standard, {.rate = 0.2})), {0, 1}, 0.02));
  EXPECT_TRUE(Near(moments(GaussianDropout(ones, {.rate = 0.2})), {1, 0.25}, 0.01));
  EXPECT_TRUE(Near(moments(GaussianNoise(ones, {.stddev = 0.5})), {1, 0.25}, 0.01));
  EXPECT_TRUE(
      Near(moments(RandomUniform(graph, {kSize}, {.dtype = kFloat64})), {0.5, 1.0 / 12}, 0.005));
  EXPECT_TRUE(Near(moments(RandomNormal(graph, {kSize}, {.dtype = kFloat64})), {0, 1}, 0.02));
  EXPECT_TRUE(Near(moments(RandomBernoulli(graph, {kSize}, 0.1)), {0.1, 0.09}, 0.005));
}

TEST_F(Dropping, BackpropIsANodeOfItsOwnWithTheForwardMask) {
  const Value y = Dropout(ones);
  const Value z = AlphaDropout(ones);
  const auto results =
      Train({y, Grad(Sum(y), ones), DropoutMask(z), Cast(Grad(Sum(z), ones) != 0, kFloat32)});
  EXPECT_TRUE(SameBits({results[0], results[2]}, {results[1], results[3]}));
  EXPECT_EQ(graph.CountOps()["DropoutGrad"], 1);
  EXPECT_EQ(graph.CountOps()["AlphaDropoutGrad"], 1);
}

TEST_F(Dropping, IsTheIdentityOutsideTraining) {
  const Value x = Vector({1, -2, 3});
  for (const Value y : {Dropout(x), AlphaDropout(x), GaussianDropout(x), GaussianNoise(x)}) {
    EXPECT_TRUE(Gives(y, {1, -2, 3}, 0));
    EXPECT_TRUE(Gives(Grad(Sum(y), x), {1, 1, 1}, 0));
  }
  EXPECT_EQ(graph.state().step(), 0);
}

TEST_F(Dropping, AProgramWithAnOptimizerTrainsUnlessAScopeIsPinned) {
  const Value w = graph.Parameter("w", {kSize}, Ones());
  const Value free = Dropout(w);
  Value pinned;
  {
    const InferenceScope scope(graph);
    pinned = Dropout(w);
  }
  const auto results = Compute(
      graph, {Min(free), Min(pinned), Min(Grad(Sum(pinned), w)), Minimize(Sum(free), Sgd())});
  EXPECT_EQ(results[0].item(), 0);
  EXPECT_EQ(results[1].item(), 1);
  EXPECT_EQ(results[2].item(), 1);
}

TEST_F(Dropping, RateZeroIsTheIdentityAndRateOneGivesZeros) {
  const Value x = Vector({1, -2, kInf});
  const Value finite = Vector({1, -2, 3});
  for (const auto variant : {+[](Operand v, const DropoutOptions& o) { return AlphaDropout(v, o); },
                             Dropout, GaussianDropout}) {
    EXPECT_TRUE(Near(Train({variant(finite, {.rate = 0})})[0], {1, -2, 3}, 0));
    const Value none = variant(x, {.rate = 1});
    for (const Tensor& zeros : Train({none, Grad(Sum(none), x)})) {
      EXPECT_TRUE(Near(zeros, {0, 0, 0}, 0));
    }
  }
}

TEST_F(Dropping, TheRateCanBeAValueAndMustLieInRange) {
  const Value rate = Scalar(0.9);
  const Value kept = Mean(DropoutMask(Dropout(ones, {.rate = rate})));
  EXPECT_NEAR(Train({kept})[0].item(), 0.1, 0.005);
  EXPECT_THAT(RunStatus(Dropout(ones, {.rate = rate + 1}), {.training = true}),
              FailsWith("Dropout: the rate is outside [0, 1]"));
  Dropout(ones, {.rate = -0.5});
  EXPECT_THAT(graph.status(), FailsWith("the rate -0.5 is outside [0, 1]"));
}

TEST_F(Dropping, DrawsDifferBetweenNodesStepsAndSeeds) {
  const Values twins = {Dropout(ones), Dropout(ones)};
  const auto first = Train(twins);
  EXPECT_FALSE(SameBits({first[0]}, {first[1]}));
  EXPECT_EQ(graph.state().step(), 1);
  EXPECT_FALSE(SameBits(Train(twins), first));
  graph.state().set_step(0);
  EXPECT_TRUE(SameBits(Train(twins), first));
  graph.state().set_step(0);
  graph.state().set_seed(1);
  EXPECT_FALSE(SameBits(Train(twins), first));
}

TEST_F(Dropping, NodesWithOneSeedDrawAlike) {
  const auto results = Train({Dropout(ones, {.seed = 0}), Dropout(ones, {.seed = 0}),
                              Dropout(ones, {.seed = 1}), Dropout(ones)});
  EXPECT_TRUE(SameBits({results[0]}, {results[1]}));
  EXPECT_FALSE(SameBits({results[0]}, {results[2]}));
  EXPECT_FALSE(SameBits({results[0]}, {results[3]}));
}

TEST_F(Dropping, DrawsDoNotDependOnTilesFusionOrInstructions) {
  const Value rows = graph.Variable("rows", {1000, 37}, Ones());
  const Values outputs = {Dropout(ones), Sum(DropoutMask(Dropout(rows)), {.axes = {1}})};
  const auto expected = ComputePlainly(graph, outputs, {}, true);
  for (const std::string& set : InstructionSets()) {
    for (const bool fuse : {true, false}) {
      graph.state().set_step(0);
      EXPECT_TRUE(SameBits(Train(outputs, {.instruction_set = set, .fuse = fuse}), expected))
          << set;
    }
  }
}

TEST_F(Dropping, SpatialDropoutDropsWholeChannels) {
  const Value y = SpatialDropout(graph.Variable("images", {8, 3, 5, 16}, Ones()));
  const auto results = Train({Min(y, {.axes = {1, 2}}), Max(y, {.axes = {1, 2}})});
  EXPECT_TRUE(SameBits({results[0]}, {results[1]}));
  EXPECT_THAT(results[0].ToDoubles(), testing::AllOf(testing::Contains(0), testing::Contains(2)));
}

}  // namespace
}  // namespace pullback
