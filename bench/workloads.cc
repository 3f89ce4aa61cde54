#include <algorithm>
#include <cmath>

#include "model.h"

namespace pullback::bench {
namespace {

Value MlpSmall(Model& m) {
  const Value h = Tanh(m.Dense("l1", Tanh(m.Dense("l0", m.Input("x", {32, 16}), 64)), 64));
  return Minimize(SquaredError(m.Dense("l2", h, 1), m.Input("y", {32, 1})), Adam());
}

Value Mlp(Model& m) {
  Value h = Dropout(Relu(m.Dense("l0", m.Input("x", {128, 784}), 256)), {.rate = 0.2});
  h = Dropout(Relu(m.Dense("l1", h, 128)), {.rate = 0.2});
  const Value weights = m.Input("w", {128}, [](double z) { return std::abs(z); });
  return Minimize(
      SparseSoftmaxCrossEntropy(m.Dense("l2", h, 10), m.Indices("y", {128}, 10),
                                {.weights = weights, .reduce = LossReduce::kMeanByWeight}),
      Adam());
}

Value Glm(Model& m) {
  const Value beta = m.Parameter("beta", {16}, 0.1);
  const Value effects = m.Parameter("effects", {100}, 1);
  const Value log_scale = m.Parameter("log_scale", {}, 0);
  const Value logits = MatMul(m.Input("x", {10000, 16}), beta) +
                       Exp(log_scale) * Gather(effects, m.Indices("group", {10000}, 100));
  const Value y = m.Input("y", {10000}, [](double z) { return z > 0 ? 1 : 0; });
  const Value prior = 0.5 * (Sum(Square(beta)) + Sum(Square(effects)) + Square(log_scale));
  return Minimize(Sum(Softplus(logits) - y * logits) + prior, Sgd{1e-6});
}

Value MonteCarlo(Model& m) {
  constexpr int kSteps = 16;
  constexpr double kDt = 1.0 / kSteps;
  const Value noise = m.Input("noise", {kSteps, 32768});
  const Value rate = m.Parameter("rate", {}, 0, 0.03);
  const Value skew = m.Parameter("skew", {}, 0, -0.3);
  const Value vols = m.Parameter("vol", {kSteps}, 0, 0.2);
  Value spot = m.Parameter("spot", {}, 0, 1);
  Value total = ZerosLike(spot);
  for (int t = 0; t < kSteps; ++t) {
    const Value vol = Select(vols, 0, t) * (1 + skew * Tanh(spot - 1));
    spot *= Exp((rate - 0.5 * vol * vol) * kDt + vol * std::sqrt(kDt) * Select(noise, 0, t));
    total += spot;
  }
  return Minimize(Exp(-rate) * Mean(Relu(total / kSteps - 1)), Sgd{1e-6});
}

Value DropoutLoss(Model& m) {
  const Value scaled = m.Input("x", {2048, 1024}) * m.Parameter("scale", {1024}, 1) +
                       m.Parameter("shift", {1024}, 1);
  const Value weights = m.Input("w", {2048, 1}, [](double z) { return std::max(z, 0.0); });
  return Minimize(Huber(AlphaDropout(Selu(scaled), {.rate = 0.1}), m.Input("y", {2048, 1024}),
                        {.weights = weights}),
                  Adam());
}

}  // namespace

std::vector<Workload> Workloads() {
  return {{"mlp_small", kFloat32, MlpSmall},
          {"mlp", kFloat32, Mlp},
          {"glm", kFloat64, Glm},
          {"monte_carlo", kFloat64, MonteCarlo},
          {"dropout_loss", kFloat32, DropoutLoss}};
}

}  // namespace pullback::bench
