#include <algorithm>
#include <cmath>

#include "model.h"

namespace pullback::bench {
namespace {

Value MlpSmall(Model& m) {
  const Value h = Tanh(m.Dense("l1", Tanh(m.Dense("l0", m.Input("x", {m.Batch(32), 16}), 64)), 64));
  return Minimize(SquaredError(m.Dense("l2", h, 1), m.Input("y", {m.Batch(32), 1})), Adam());
}

Value Transformer(Model& m) {
  const int64_t batch = m.Batch(16);
  constexpr int64_t kLength = 64;
  constexpr int64_t kWidth = 128;
  constexpr int64_t kHeads = 4;
  constexpr int64_t kVocabulary = 256;
  Value h = Embedding(m.Parameter("tokens", {kVocabulary, kWidth}, 1),
                      m.Indices("x", {batch, kLength}, kVocabulary)) +
            m.Parameter("positions", {kLength, kWidth}, 0.1);
  for (const std::string i : {"0", "1"}) {
    const Value qkv = Reshape(m.Dense("qkv" + i, m.LayerNorm("n" + i + "a", h), 3 * kWidth),
                              {batch, kLength, 3, kHeads, kWidth / kHeads});
    const auto part = [&](int64_t which) { return MoveAxis(Select(qkv, 2, which), 2, 1); };
    const Value mixed = MoveAxis(Attention(part(0), part(1), part(2), {.causal = true}), 1, 2);
    h += Dropout(m.Dense("o" + i, Flatten(mixed, 2), kWidth), {.rate = 0.1});
    h += Dropout(
        m.Dense("down" + i, GeluTanh(m.Dense("up" + i, m.LayerNorm("n" + i + "b", h), 4 * kWidth)),
                kWidth),
        {.rate = 0.1});
  }
  const Value logits = Reshape(m.Dense("out", h, kVocabulary), {-1, kVocabulary});
  return Minimize(SparseSoftmaxCrossEntropy(logits, m.Indices("y", {batch * kLength}, kVocabulary)),
                  Adam());
}

Value LstmRegression(Model& m) {
  const RecurrentWeights weights = {m.Parameter("input_w", {16, 256}, 0.25),
                                    m.Parameter("state_w", {64, 256}, 0.12),
                                    m.Parameter("gate_b", {256}, 0)};
  const Value last = Lstm(m.Input("x", {50, m.Batch(32), 16}), weights).hidden;
  return Minimize(SquaredError(m.Dense("out", last, 1), m.Input("y", {m.Batch(32), 1})), Adam());
}

Value Pinn(Model& m) {
  const Value points = m.Input("points", {m.Batch(2048), 2});
  Value h = points;
  for (const char* layer : {"l0", "l1", "l2"}) h = Tanh(m.Dense(layer, h, 32));
  const Value u = Select(m.Dense("l3", h, 1), 1, 0);
  const Value slopes = Grad(Sum(u), points);
  const Value u_x = Select(slopes, 1, 1);
  const Value u_xx = Select(Grad(Sum(u_x), points), 1, 1);
  return Minimize(Mean(Square(Select(slopes, 1, 0) + u * u_x - 0.01 * u_xx)), Adam());
}

Value Glm(Model& m) {
  const Value beta = m.Parameter("beta", {16}, 0.1);
  const Value effects = m.Parameter("effects", {100}, 1);
  const Value log_scale = m.Parameter("log_scale", {}, 0);
  const Value logits = MatMul(m.Input("x", {m.Batch(10000), 16}), beta) +
                       Exp(log_scale) * Gather(effects, m.Indices("group", {m.Batch(10000)}, 100));
  const Value y = m.Input("y", {m.Batch(10000)}, [](double z) { return z > 0 ? 1 : 0; });
  const Value prior = 0.5 * (Sum(Square(beta)) + Sum(Square(effects)) + Square(log_scale));
  return Minimize(Sum(Softplus(logits) - y * logits) + prior, Sgd{1e-6});
}

Value MonteCarlo(Model& m) {
  constexpr int kSteps = 16;
  constexpr double kDt = 1.0 / kSteps;
  const Value noise = m.Input("noise", {kSteps, m.Batch(32768)});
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
  const Value scaled = m.Input("x", {m.Batch(2048), 1024}) * m.Parameter("scale", {1024}, 1) +
                       m.Parameter("shift", {1024}, 1);
  const Value weights = m.Input("w", {m.Batch(2048), 1}, [](double z) { return std::max(z, 0.0); });
  return Minimize(Huber(AlphaDropout(Selu(scaled), {.rate = 0.1}),
                        m.Input("y", {m.Batch(2048), 1024}), {.weights = weights}),
                  Adam());
}

}  // namespace

Value MlpLoss(Model& m, int64_t batch, const std::vector<int64_t>& widths) {
  Value h =
      Dropout(Relu(m.Dense("l0", m.Input("x", {batch, widths[0]}), widths[1])), {.rate = 0.2});
  h = Dropout(Relu(m.Dense("l1", h, widths[2])), {.rate = 0.2});
  const Value weights = m.Input("w", {batch}, [](double z) { return std::abs(z); });
  return SparseSoftmaxCrossEntropy(m.Dense("l2", h, widths[3]), m.Indices("y", {batch}, widths[3]),
                                   {.weights = weights, .reduce = LossReduce::kMeanByWeight});
}

Value CnnLoss(Model& m) {
  const auto block = [&](const std::string& name, Value x, int64_t channels, double stddev) {
    const Value weights = m.Parameter(name + "_w", {3, 3, x.dim(-1).size(), channels}, stddev);
    return MaxPool(Relu(Conv(x, weights, {.padding = SamePadding()}) +
                        m.Parameter(name + "_b", {channels}, 0.01)));
  };
  const Value h =
      block("c1", block("c0", m.Input("image", {m.Batch(64), 28, 28, 1}), 32, 0.3), 64, 0.06);
  return SparseSoftmaxCrossEntropy(m.Dense("out", Flatten(h), 10),
                                   m.Indices("y", {m.Batch(64)}, 10));
}

std::vector<Workload> Workloads() {
  return {
      {"mlp_small", kFloat32, MlpSmall},
      {"mlp", kFloat32,
       [](Model& m) { return Minimize(MlpLoss(m, m.Batch(128), {784, 256, 128, 10}), Adam()); }},
      {"cnn", kFloat32, [](Model& m) { return Minimize(CnnLoss(m), Adam()); }},
      {"transformer", kFloat32, Transformer},
      {"lstm", kFloat32, LstmRegression},
      {"pinn", kFloat32, Pinn},
      {"glm", kFloat64, Glm},
      {"monte_carlo", kFloat64, MonteCarlo},
      {"dropout_loss", kFloat32, DropoutLoss}};
}

}  // namespace pullback::bench
