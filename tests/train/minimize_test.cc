#include <cmath>

#include "support/classifier.h"

namespace pullback {
namespace {

class Training : public GraphTest {
 protected:
  double Read(const std::string& name) { return Ok(graph.state().Get(name)).item(); }

  Value a = graph.Parameter("a", {}, FillWith(2), kFloat64);
  Value b = graph.Parameter("b", {}, FillWith(3), kFloat64);
};

TEST_F(Training, EveryGradientAndOutputReadsTheWeightsFromBeforeTheStep) {
  const std::vector<Tensor> results = Compute(graph, {Minimize(a * b, Sgd{0.5}), a});
  EXPECT_EQ(results[0].item(), 6);
  EXPECT_EQ(results[1].item(), 2);
  EXPECT_EQ(Read("a"), 0.5);
  EXPECT_EQ(Read("b"), 2);
}

TEST_F(Training, AdamFollowsTheAlgorithmOfItsPaper) {
  const Program step =
      Ok(Compile(graph, {Minimize(Pow(a, 4), Adam{.learning_rate = 0.1, .epsilon = 0.01})}));
  double x = 2;
  double mean = 0;
  double square = 0;
  for (int t = 1; t <= 30; ++t) {
    const double gradient = 4 * x * x * x;
    mean = 0.9 * mean + 0.1 * gradient;
    square = 0.999 * square + 0.001 * gradient * gradient;
    x -=
        0.1 * mean / (1 - std::pow(0.9, t)) / (std::sqrt(square / (1 - std::pow(0.999, t))) + 0.01);
    Ok(step.Run());
    ASSERT_NEAR(Read("a"), x, 1e-12) << t;
  }
  EXPECT_EQ(Read("b"), 3);
}

TEST_F(Training, UpdatesOnlyTheChosenParametersAtAGivenRate) {
  const Value rate = graph.Input("rate", kFloat32, {});
  Compute(graph, {Minimize(a * b, Sgd{rate}, {.parameters = {b}})},
          {{rate, Tensor::Scalar(0.25F)}});
  EXPECT_EQ(Read("a"), 2);
  EXPECT_EQ(Read("b"), 2.5);
}

TEST_F(Training, AProgramOfTheLossAloneChangesNothing) {
  const Value loss = a * b;
  Minimize(loss, Sgd());
  Compute(graph, {loss});
  EXPECT_EQ(Read("a"), 2);
}

TEST_F(Training, UpdatesThatReadEachOtherAllSeeTheOldState) {
  const Tensor values = RandomTensor({150, 150}, 1);
  const Value w = graph.Variable("w", values);
  const Value v = graph.Variable("v", values);
  const Values next = {Transpose(w) + v, MatMul(v, v)};
  const std::vector<Tensor> expected = Compute(graph, next);
  Compute(graph, {WithUpdates(a, {{a, b}, {b, a}, {w, next[0]}, {v, next[1]}})});
  EXPECT_EQ(Read("a"), 3);
  EXPECT_EQ(Read("b"), 2);
  EXPECT_TRUE(SameBits({Ok(graph.state().Get("w")), Ok(graph.state().Get("v"))}, expected));
}

TEST_F(Training, TwoUpdatesOfOneParameterInAProgramAreRefused) {
  EXPECT_THAT(Compile(graph, {Minimize(a * b, Sgd()), Minimize(a * a, Sgd())}),
              FailsWith("\"a\" is updated twice"));
}

TEST(AFailedStep, LeavesTheStateWhole) {
  Classifier model;
  model.Train({});
  const std::vector<Tensor> before = model.Train({}, 0);
  model.labels.values<int64_t>().back() = 10;
  EXPECT_THAT(Ok(Compile(model.graph, {model.step})).Run(model.feeds()),
              FailsWith("a label is outside [0, 10)"));
  EXPECT_TRUE(SameBits(model.Train({}, 0), before));
  EXPECT_EQ(model.graph.state().step(), 3);
}

TEST(ASavedTrainingGraph, ResumesToTheSameBits) {
  const TempFolder folder;
  for (const char* name : {"model.pb", "model.pbtxt"}) {
    Classifier model(200);
    model.graph.Output("step", model.step);
    model.Train({});
    Ok(Save(model.graph, folder / name));
    const std::vector<Tensor> expected = model.Train({});
    model.graph = Ok(Load(folder / name));
    model.step = Ok(model.graph.Find("step"));
    EXPECT_TRUE(SameBits(model.Train({}), expected)) << name;
  }
}

TEST(TwoGraphsOnOneState, HaveOptimizersOfTheirOwn) {
  const auto fit = [](const State& state, const std::string& head, int steps, int64_t length) {
    Graph graph(state);
    const Value body = graph.Parameter("body", {}, Ones(), kFloat64);
    const Value loss = Square(body * graph.Parameter(head, {}, Ones(), kFloat64) - 9);
    const Program step =
        Ok(Compile(graph, {Minimize(loss, Adam{0.01}, {.schedule = CosineDecay(length)})}));
    for (int i = 0; i < steps; ++i) Ok(step.Run());
    return Ok(state.Get(head)).item();
  };
  const State used;
  const double first = fit(used, "first", 100, 100);
  Graph only_the_body;
  only_the_body.Parameter("body", Ok(used.Get("body")));
  EXPECT_EQ(fit(used, "second", 100, 100), fit(only_the_body.state(), "second", 100, 100));
  EXPECT_GT(fit(used, "first", 10, 50), first + 0.05);  // Another schedule starts anew too.

  const State built_twice;
  fit(built_twice, "first", 40, 100);
  EXPECT_EQ(fit(built_twice, "first", 60, 100), first);
}

TEST_F(GraphTest, AWarmUpMayTakeAllTheStepsOfACosineDecay) {
  const Value taken = Vector({0, 1, 2, 3, 4, 9}, kFloat64);
  EXPECT_TRUE(Gives(CosineDecay(4, 4, 0.1)(taken), {0.25, 0.5, 0.75, 1, 0.1, 0.1}));
  CosineDecay(4, 5)(taken);
  EXPECT_THAT(graph.status(), FailsWith("of 4 steps cannot have a warm-up of 5"));
}

}  // namespace
}  // namespace pullback
