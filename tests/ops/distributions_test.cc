#include "pullback/ops/distributions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "pullback/ops/special.h"
#include "support/testing.h"

namespace pullback {
namespace {

using std::log;

using Densities = GraphTest;

TEST_F(Densities, HaveTheirLimitsAtZero) {
  const Value zero = Scalar(0);
  const Value shapes = Vector({0.5, 1, 2, 30});
  EXPECT_TRUE(Gives(GammaLogDensity(zero, shapes, 3), {kInf, log(3), -kInf, -kInf}));
  EXPECT_TRUE(Gives(WeibullLogDensity(zero, shapes, 2), {kInf, -log(2), -kInf, -kInf}));
  EXPECT_TRUE(Gives(BetaLogDensity(zero, shapes, 3), {kInf, log(3), -kInf, -kInf}));
  EXPECT_TRUE(Gives(BetaLogDensity(1 - zero, 3, shapes), {kInf, log(3), -kInf, -kInf}));
  EXPECT_TRUE(Gives(ExponentialLogDensity(zero, 3), {log(3)}));
  EXPECT_TRUE(Gives(UniformLogDensity(Vector({0, 2}), 0, 2), {-log(2), -log(2)}));
  EXPECT_TRUE(Gives(DirichletLogDensity(Vector({0, 1}), Vector({1, 3})), {log(3)}));
  EXPECT_TRUE(Gives(Grad(GammaLogDensity(zero, 1, 3), zero), {-3}));
  EXPECT_TRUE(Gives(Grad(BetaLogDensity(zero, 1, 3), zero), {-2}));
}

TEST_F(Densities, CertainCountsHaveChanceOne) {
  const Value zero = Scalar(0);
  const Value counts = Vector({0, 1, 20});
  EXPECT_TRUE(Gives(BernoulliLogDensity(counts, 1), {-kInf, 0, -kInf}));
  EXPECT_TRUE(Gives(PoissonLogDensity(counts, 0), {0, -kInf, -kInf}));
  EXPECT_TRUE(Gives(NegativeBinomialLogDensity(counts, 0, 2), {0, -kInf, -kInf}));
  EXPECT_TRUE(Gives(BinomialLogDensity(counts, 20, 0), {0, -kInf, -kInf}));
  EXPECT_TRUE(Gives(BinomialLogDensity(counts, 20, 1), {-kInf, -kInf, 0}));
  EXPECT_TRUE(Gives(BinomialLogDensity(counts, 0, 0.3), {0, -kInf, -kInf}));
  EXPECT_TRUE(Gives(Grad(PoissonLogDensity(0, zero), zero), {-1}));
  EXPECT_TRUE(Gives(Grad(BinomialLogDensity(0, 20, zero), zero), {-20}));
}

TEST_F(Densities, AreFlatOutsideTheSupportAndNanForBadParameters) {
  struct Case {
    Value (*density)(Value x, Value parameter);
    Numbers outside;
  };
  const std::vector<Case> cases = {
      {[](Value x, Value p) { return NormalLogDensity(x, 0, p); }, {}},
      {[](Value x, Value p) { return StudentTLogDensity(x, p, 0, 1); }, {}},
      {[](Value x, Value p) { return CauchyLogDensity(x, 0, p); }, {}},
      {[](Value x, Value p) { return LaplaceLogDensity(x, 0, p); }, {}},
      {[](Value x, Value p) { return LogisticLogDensity(x, 0, p); }, {}},
      {[](Value x, Value p) { return LogNormalLogDensity(x, 0, p); }, {-1, 0}},
      {[](Value x, Value p) { return UniformLogDensity(x, 0, p); }, {-1, 1}},
      {[](Value x, Value p) { return ExponentialLogDensity(x, p); }, {-1}},
      {[](Value x, Value p) { return GammaLogDensity(x, p, 1); }, {-1}},
      {[](Value x, Value p) { return InverseGammaLogDensity(x, p, 1); }, {-1, 0}},
      {[](Value x, Value p) { return WeibullLogDensity(x, p, 1); }, {-1}},
      {[](Value x, Value p) { return BetaLogDensity(x, p, 2); }, {-1, 2}},
      {[](Value x, Value p) { return BernoulliLogDensity(x, p); }, {-1, 0.5, 2}},
      {[](Value x, Value p) { return BinomialLogDensity(x, 3, p); }, {-1, 0.5, 4}},
      {[](Value x, Value p) { return PoissonLogDensity(x, p); }, {-1, 0.5}},
      {[](Value x, Value p) { return NegativeBinomialLogDensity(x, 2, p); }, {-1, 0.5}}};
  for (int i = 0; const auto& [density, outside] : cases) {
    SCOPED_TRACE(i++);
    const Value good = Scalar(0.5);
    const Value bad = Vector({-0.5, kInf, kNan});
    const Value far = density(Vector(outside), good);
    const std::vector<Tensor> results =
        Compute(graph, {far, Grad(Sum(far), good), density(Vector({-kInf, kInf, kNan}), good),
                        density(Scalar(1), bad)});
    EXPECT_TRUE(Near(results[0], Numbers(outside.size(), -kInf)));
    EXPECT_TRUE(Near(results[1], {0}));
    EXPECT_TRUE(Near(results[2], {-kInf, -kInf, kNan}));
    EXPECT_TRUE(Near(results[3], {kNan, kNan, kNan}));
  }
  const Value scale = Scalar(-1);
  EXPECT_TRUE(Gives(Grad(NormalLogDensity(2, 0, scale), scale), {kNan}));
  EXPECT_TRUE(
      Gives(DirichletLogDensity(Data({2, 2}, {0.5, 0.6, -1, 2}), Vector({2, 2})), {-kInf, -kInf}));
}

TEST_F(Densities, EachVectorMayHaveItsOwnCovariance) {
  const Value factors = Data({2, 2, 2}, {1, kNan, 0, 1, 2, kNan, 1, 3});
  const double constant = -log(2 * std::numbers::pi);
  EXPECT_TRUE(Gives(MultivariateNormalLogDensity(Vector({2, 4}), 0, factors),
                    {constant - 10, constant - 1 - log(6)}));
}

constexpr int64_t kDraws = 4000;

// Kolmogorov and Smirnov's statistic, which exceeds 1.95 once in a thousand times.
double DistanceFromUniform(const Tensor& draws) {
  Numbers sorted = draws.ToDoubles();
  std::ranges::sort(sorted);
  double distance = 0;
  for (double rank = 0.5; const double u : sorted) {
    distance = std::max(distance, std::abs(u - rank++ / kDraws));
  }
  return distance * std::sqrt(kDraws);
}

using GammaDraws = GraphTest;

TEST_F(GammaDraws, FollowTheirDistributions) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const double concentration : {0.08, 1.0, 300.0}) {
      const Value a = Scalar(concentration, dtype);
      const Value shares = RandomDirichlet(graph, {kDraws, 3}, Stack({a, 2, 0.5}));
      for (const Tensor& uniform : Compute(graph, {Gammainc(a, RandomGamma(graph, {kDraws}, a)),
                                                   Betainc(a, 2, RandomBeta(graph, {kDraws}, a, 2)),
                                                   Betainc(a, 2.5, Select(shares, 1, 0))})) {
        EXPECT_EQ(uniform.dtype(), dtype);
        EXPECT_LT(DistanceFromUniform(uniform), 1.95) << concentration;
      }
    }
  }
}

// E x = a for a gamma draw, and a / (a + b) for a beta draw.
TEST_F(GammaDraws, HaveUnbiasedGradients) {
  const Value a = Vector({0.05, 0.7, 40});
  const Value gamma = RandomGamma(graph, {5 * kDraws, 3}, a);
  const Value beta = RandomBeta(graph, {5 * kDraws, 3}, a, 2);
  const std::vector<Tensor> ratios =
      Compute(graph, {Grad(3 * Mean(gamma), a), Grad(3 * Mean(beta), a) * Square(a + 2) / 2});
  for (const Tensor& ratio : ratios) EXPECT_TRUE(Near(ratio, {1, 1, 1}, 0.08));
}

TEST_F(GammaDraws, StayInsideTheSupportAtTinyConcentrations) {
  const Value a = Vector({1e-4, 1e-4, 1e-4});
  const Value gamma = RandomGamma(graph, {kDraws, 3}, a);
  const Value beta = RandomBeta(graph, {kDraws, 3}, a, 1e-4);
  const Value shares = RandomDirichlet(graph, {kDraws, 3}, a);
  const Value total = Sum(GammaLogDensity(gamma, a, 1)) + Sum(BetaLogDensity(beta, a, 1e-4)) +
                      Sum(DirichletLogDensity(shares, a));
  const Value slopes = Grad(Sum(gamma + beta + Square(shares)), a);
  const std::vector<Tensor> results =
      Compute(graph, {IsFinite(total) & All(IsFinite(slopes)), Mean(beta), Mean(shares, {{0}})});
  EXPECT_TRUE(Near(results[0], {1}));
  EXPECT_TRUE(Near(results[1], {0.5}, 0.02));
  EXPECT_TRUE(Near(results[2], {1.0 / 3, 1.0 / 3, 1.0 / 3}, 0.03));
}

TEST_F(GammaDraws, DependOnTheStepAndTheSeedAlone) {
  const auto draw = [&] { return RandomGamma(graph, {kDraws}, 2.5, {.seed = 7}); };
  const Values twice = {draw(), draw()};
  const std::vector<Tensor> first = Compute(graph, twice, {}, {.threads = 1});
  EXPECT_TRUE(SameBits({first[0]}, {first[1]}));
  EXPECT_FALSE(SameBits(first, Compute(graph, twice)));
  graph.state().set_step(0);
  EXPECT_TRUE(SameBits(first, Compute(graph, twice, {}, {.threads = 2, .fuse = false})));
}

TEST_F(GammaDraws, RefuseABadConcentration) {
  for (const double bad : {0.0, -1.0, kInf, kNan}) {
    EXPECT_THAT(RunStatus(RandomBeta(graph, {2}, 1, Scalar(bad))),
                FailsWith("a concentration is outside (0, 1e10]"));
  }
}

}  // namespace
}  // namespace pullback
