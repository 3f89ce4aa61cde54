#include <cmath>

#include "support/testing.h"

namespace pullback {
namespace {

using Autodiff = GraphTest;

TEST_F(Autodiff, GivesAGradientForEachValue) {
  const Value x = Vector({1, 2});
  const Value y = Scalar(3);
  const auto [dx, dy] = Grad(Sum(x * x * y), x, y);
  EXPECT_TRUE(Gives(dx, {6, 12}));
  EXPECT_TRUE(Gives(dy, {5}));
}

TEST_F(Autodiff, HonoursAnUpstreamGradient) {
  const Value x = Vector({1, 2});
  EXPECT_TRUE(Gives(Grad(Square(x), x, {.upstream = Vector({10, -1})}), {20, -4}));
  Grad(Square(x), x);
  EXPECT_THAT(graph.status(), FailsWith("the result is [2] and not a scalar"));
}

TEST_F(Autodiff, RefusesAnUpstreamGradientOfAnotherShape) {
  const Value x = Vector({1, 2});
  Grad(Square(x), x, {.upstream = Vector({1})});
  EXPECT_THAT(graph.status(),
              FailsWith("the upstream gradient must be float32[2], not float32[1]"));
}

TEST_F(Autodiff, WorksWithRespectToAnIntermediateValueAndItsSource) {
  const Value x = Scalar(2);
  const Value h = 3 * x;
  const auto [dh, dx] = Grad(h * x, h, x);
  EXPECT_TRUE(Gives(dh, {2}));
  EXPECT_TRUE(Gives(dx, {12}));
  EXPECT_TRUE(Gives(Jvp({h * x}, {h, x}, {Scalar(1), Scalar(10)})[0], {122}));
}

TEST_F(Autodiff, AnUnusedValueIsAnErrorUnlessZerosAreAskedFor) {
  const Value unused = graph.Parameter("unused", {2}, Ones());
  const Value y = Square(Scalar(2));
  EXPECT_TRUE(Gives(Grad(y, unused, {.zeros_if_unused = true}), {0, 0}));
  Grad(y, unused);
  EXPECT_THAT(graph.status(), FailsWith("Parameter \"unused\"; set zeros_if_unused"));
}

TEST_F(Autodiff, IntegersHaveNoDerivative) {
  const Value n = Scalar(2, kInt32);
  Grad(Cast(n, kFloat32), n);
  EXPECT_THAT(graph.status(), FailsWith("only float values have derivatives"));
}

TEST_F(Autodiff, StopGradientAndRoundingGiveZeros) {
  const Value x = Scalar(2.5);
  EXPECT_TRUE(Gives(Grad(StopGradient(x) + Floor(x) + Cast(Cast(x, kInt32), kFloat32), x), {0}));
  EXPECT_TRUE(Gives(Grad(x * StopGradient(x), x), {2.5}));
}

TEST_F(Autodiff, ALoadedGradientGraphCanBeDifferentiatedAgain) {
  const Value x = graph.Parameter("x", {}, FillWith(0.5), kFloat64);
  graph.Output("slope", Grad(Sin(x) * x, x));
  const TempFolder folder;
  Ok(Save(graph, folder / "gradient.pb"));
  graph = Ok(Load(folder / "gradient.pb"));
  const Value again = Ok(graph.Find("x"));
  const Value second = Grad(Ok(graph.Find("slope")), again);
  EXPECT_TRUE(Gives(second, {2 * std::cos(0.5) - 0.5 * std::sin(0.5)}, 1e-14));
  EXPECT_TRUE(Gives(Grad(second, again), {-3 * std::sin(0.5) - 0.5 * std::cos(0.5)}, 1e-14));
}

TEST_F(Autodiff, LeavesNoScaffoldingInTheGraph) {
  const Value x = Vector({1, 2});
  Grad(Sum(Tanh(x)), x);
  EXPECT_FALSE(graph.CountOps().contains("Argument"));
  EXPECT_EQ(graph.CountOps()["Mul"], 1);
}

TEST_F(Autodiff, TheGradientsOfManySlicesAreJoinedOnce) {
  const Value x = Data(RandomTensor({50, 2}, 1));
  Value total = Scalar(0);
  for (int row = 0; row < 50; ++row) total += Sum(Select(x, 0, row));
  EXPECT_TRUE(Gives(Grad(total, x), Numbers(100, 1)));
  EXPECT_EQ(graph.CountOps()["Concat"], 1);
  EXPECT_FALSE(graph.CountOps().contains("NarrowGrad"));
}

TEST_F(Autodiff, ADeepChainNeedsNoDeepStack) {
  const Value x = Scalar(1, kFloat64);
  Value y = x;
  for (int i = 0; i < 50'000; ++i) y = y + x;
  const auto results = Compute(graph, {Grad(y, x), Jvp(y, x, x)});
  EXPECT_EQ(results[0].item(), 50'001);
  EXPECT_EQ(results[1].item(), 50'001);
}

}  // namespace
}  // namespace pullback
