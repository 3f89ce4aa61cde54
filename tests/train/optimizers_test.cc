#include <cmath>

#include "support/testing.h"

namespace pullback {
namespace {

// Where 20 steps take (1, −2) on Σ cos w + 0.3 w².
Tensor Trajectory(const Optimizer& optimizer, const MinimizeOptions& options = {}, int steps = 20) {
  Graph graph;
  const Value w = graph.Parameter("w", Tensor::Vector({1.0, -2.0}));
  const Program program =
      Ok(Compile(graph, {Minimize(Sum(Cos(w) + 0.3 * w * w), optimizer, options)}));
  for (int step = 0; step < steps; ++step) Ok(program.Run());
  return Ok(graph.state().Get("w"));
}

// The values are from PyTorch 2.14, and for the last two from Optax 0.2.9.
TEST(Optimizers, FollowTheirReferenceTrajectories) {
  const std::vector<std::pair<Optimizer, Numbers>> cases = {
      {Sgd{0.1, 0.9}, {1.62716324716, -1.71817386349}},
      {Sgd{0.1, 0.9, true}, {1.64107327087, -1.69471335152}},
      {AdaGrad{0.1}, {1.58282441533, -1.66608620326}},
      {AdaDelta(), {1.06929134426, -1.93591033935}},
      {RmsProp{0.1}, {1.65996801774, -1.65630529106}},
      {Adam{0.1}, {1.61680834299, -1.75111399095}},
      {AdamW{0.1}, {1.61544800713, -1.74924797016}},
      {AdaMax{0.1}, {1.73335394218, -1.62723506933}},
      {AmsGrad{0.1, 0.9, 0.5}, {1.69466335463, -1.68229509197}},
      {Nadam{0.1}, {1.62573125792, -1.69416287214}},
      {AdaBelief{0.1}, {1.54002746309, -1.74658440156}}};
  for (const auto& [optimizer, expected] : cases) {
    EXPECT_TRUE(Near(Trajectory(optimizer), expected, 1e-9)) << optimizer.index();
  }
}

TEST(Optimizers, PenaltiesDecayAndClippingChangeTheStep) {
  const Numbers g = {0.6 - std::sin(1), -1.2 + std::sin(2)};
  const double norm = std::hypot(g[0], g[1]);
  const auto after = [](const MinimizeOptions& options) {
    return Trajectory(Sgd{0.5}, options, 1);
  };
  EXPECT_TRUE(
      Near(after({.l1 = 0.2, .l2 = 0.1}), {1 - 0.5 * (g[0] + 0.3), -2 - 0.5 * (g[1] - 0.4)}));
  EXPECT_TRUE(Near(after({.weight_decay = 0.2}), {0.9 - 0.5 * g[0], -1.8 - 0.5 * g[1]}));
  EXPECT_TRUE(Near(after({.clip_value = 0.25}), {1 - 0.5 * g[0], -1.875}));
  EXPECT_TRUE(Near(after({.clip_norm = 0.1}), {1 - 0.05 * g[0] / norm, -2 - 0.05 * g[1] / norm}));
  EXPECT_TRUE(Near(after({.schedule = CosineDecay(10, 4)}), {1 - 0.125 * g[0], -2 - 0.125 * g[1]}));
}

using Optimizing = GraphTest;

TEST_F(Optimizing, SchedulesGiveTheirFactors) {
  const Value steps = Vector({0, 1, 2, 4, 6, 12}, kFloat64);
  EXPECT_TRUE(Gives(StepDecay(4, 0.5)(steps), {1, 1, 1, 0.5, 0.5, 0.125}));
  EXPECT_TRUE(
      Gives(ExponentialDecay(2, 0.25)(steps), {1, 0.5, 0.25, 0.0625, 0.015625, std::pow(0.25, 6)}));
  EXPECT_TRUE(Gives(PolynomialDecay(4, 2, 0.2)(steps), {1, 0.65, 0.4, 0.2, 0.2, 0.2}));
  EXPECT_TRUE(Gives(CosineDecay(6, 2)(steps), {0.5, 1, 1, 0.5, 0, 0}));
  EXPECT_TRUE(Gives(CyclicSchedule(4, 0.2)(steps), {0.2, 0.6, 1, 0.2, 1, 0.2}));
}

TEST_F(Optimizing, AFrozenParameterStays) {
  const Value a = graph.Parameter("a", {}, Ones());
  const Value b = graph.Parameter("b", {}, Ones());
  Compute(graph, {Minimize(a * b, Sgd{0.5}, {.frozen = {a}})});
  EXPECT_EQ(Ok(graph.state().Get("a")).item(), 1);
  EXPECT_EQ(Ok(graph.state().Get("b")).item(), 0.5);
}

}  // namespace
}  // namespace pullback
