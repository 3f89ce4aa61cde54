#include "ops/rules.h"
#include "support/testing.h"

namespace pullback {
namespace {

using internal::Apply;

// Adds two ops that compute x³ and get a derivative wrong.
std::shared_ptr<const OpRegistry> WithFaultyOps() {
  auto ops = std::make_shared<OpRegistry>(*StandardOps());
  const auto cube = [](Value x) { return x * x * x; };
  ops->Add(internal::Unary("WrongAboveTwo", "", cube, internal::FromSlope([](Value x, Value) {
                             return Where(x > 2, 3.1, 3.0 + 0 * x) * x * x;
                           })));
  ops->Add(internal::Unary(
      "FlatSlope", "", [](Value x) { return 3 * x * x; },
      internal::FromSlope([](Value x, Value) { return x; })));
  ops->Add(internal::Unary("WrongCurvature", "", cube, internal::FromSlope([](Value x, Value) {
                             return Apply("FlatSlope", {x});
                           })));
  return ops;
}

class Gradcheck : public testing::Test {
 protected:
  Graph graph{State(), WithFaultyOps()};
};

TEST_F(Gradcheck, CatchesAWrongDerivativeAndNamesTheElement) {
  const Value x = graph.Parameter("x", MakeTensor({2, 2}, {1, -1, 2.5, 0.5}));
  const GradientReport report = Ok(CheckGradients(graph, {Apply("WrongAboveTwo", {x})}));
  EXPECT_FALSE(report.passed);
  EXPECT_NEAR(report.worst.analytic / report.worst.numeric, 3.1 / 3, 1e-6);
  EXPECT_THAT(report.ToString(),
              testing::AllOf(testing::StartsWith("FAILED"), testing::HasSubstr("at x[1, 0]")));
}

TEST_F(Gradcheck, FindsTheOneWrongElementOfALargeInputByRandomDirections) {
  Tensor values = RandomTensor({100, 50}, 1);
  values.values<float>()[3217] = 2.5;
  const Value x = graph.Input("x", kFloat32, {"rows", 50});
  const GradientReport report =
      Ok(CheckGradients(graph, {Apply("WrongAboveTwo", {x})}, {{x, values}}));
  EXPECT_FALSE(report.passed);
  EXPECT_EQ(report.worst.index, (Extents{64, 17}));
  EXPECT_LT(report.comparisons, 1000);
}

TEST_F(Gradcheck, MovesManyValuesTogetherAndStillFindsAFaintWrongOne) {
  Value sum = graph.Full({}, 0);
  for (int i = 0; i < 40; ++i) {
    const Value w = graph.Parameter("w" + std::to_string(i), RandomTensor({3}, i));
    sum += Sum(Apply("WrongAboveTwo", {w})) * (i == 27 ? 1e-3 : i);
  }
  Numbers progress;
  const GradientReport passing = Ok(CheckGradients(
      graph, {sum}, {}, {.on_progress = [&](double done) { progress.push_back(done); }}));
  EXPECT_TRUE(passing.passed) << passing.ToString();
  EXPECT_EQ(progress, Numbers({0.25, 0.5, 0.75, 1}));
  Ok(graph.state().Set("w27", MakeTensor({3}, {1, 2.5, 1})));
  EXPECT_THAT(Ok(CheckGradients(graph, {sum})).ToString(),
              testing::ContainsRegex("^FAILED.* at w27.1."));
}

TEST_F(Gradcheck, CatchesAWrongDerivativeOfATinyFunction) {
  const Value x = graph.Parameter("x", {}, FillWith(2.5));
  EXPECT_FALSE(Ok(CheckGradients(graph, {1e-9 * Apply("WrongAboveTwo", {x})})).passed);
}

TEST_F(Gradcheck, CatchesAWrongSecondDerivativeOnlyAtSecondOrder) {
  const Value y = Apply("WrongCurvature", {graph.Parameter("x", {3}, Uniform(1, 2))});
  EXPECT_TRUE(Ok(CheckGradients(graph, {y}, {}, {.order = 1})).passed);
  const GradientReport report = Ok(CheckGradients(graph, {y}));
  EXPECT_FALSE(report.passed);
  EXPECT_THAT(report.worst.mode, testing::HasSubstr(" over "));
}

TEST_F(Gradcheck, PassesAFloat32NetworkWithKinksAndDropoutAndLeavesItsStateAlone) {
  const Value x = graph.Input("x", kFloat32, {"batch", 40});
  const Value w = graph.Parameter("w", {40, 300}, HeNormal());
  const Value loss = Mean(Square(Dropout(Relu(MatMul(x, w)))));
  const Value step = Minimize(loss, Adam());
  const Tensor before = Ok(graph.state().Get("w"));
  const Tensor batch = RandomTensor({64, 40}, 1);
  const GradientReport report = Ok(CheckGradients(graph, {step}, {{x, batch}}));
  EXPECT_TRUE(report.passed) << report.ToString();
  EXPECT_TRUE(SameBits({Ok(graph.state().Get("w"))}, {before}));
  EXPECT_EQ(graph.state().step(), 0);
}

TEST_F(Gradcheck, VariesOnlyWhatItIsAskedTo) {
  const Value good = graph.Parameter("good", {}, Ones());
  const Value y = good * Apply("WrongAboveTwo", {graph.Parameter("bad", {}, FillWith(3))});
  EXPECT_TRUE(Ok(CheckGradients(graph, {y}, {}, {.wrt = {good}})).passed);
  EXPECT_THAT(CheckGradients(graph, {y}, {}, {.wrt = {y}}),
              FailsWith("only a float input or parameter"));
}

TEST_F(Gradcheck, RefusesAPointWhereTheOutputIsNotFinite) {
  const Value x = graph.Input("x", kFloat32, {});
  EXPECT_THAT(CheckGradients(graph, {Log(x)}, {{x, Tensor::Scalar(-1.0F)}}),
              FailsWith("not finite"));
  EXPECT_THAT(CheckGradients(graph, {Log(x)}), FailsWith("Input \"x\": it is missing"));
}

}  // namespace
}  // namespace pullback
