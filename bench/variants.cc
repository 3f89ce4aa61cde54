// Models beside the nine, which show whether the speed is general.
#include "model.h"

namespace pullback::bench {
namespace {

Workload MlpVariant(std::string name, int64_t batch, const std::vector<int64_t>& widths,
                    DType dtype = kFloat32) {
  return {std::move(name), dtype,
          [=](Model& m) { return Minimize(MlpLoss(m, batch, widths), Adam()); }};
}

Value LargeEmbedding(Model& m) {
  const Value rows =
      Embedding(m.Parameter("table", {100'000, 64}, 1), m.Indices("x", {512, 8}, 100'000));
  return Minimize(SquaredError(m.Dense("out", Flatten(rows), 1), m.Input("y", {512, 1})),
                  Sgd{1e-6});
}

Value Depthwise(Model& m) {
  Value h = m.Input("image", {32, 28, 28, 48});
  for (const std::string layer : {"d0", "d1"}) {
    h = Conv(h, m.Parameter(layer + "_w", {3, 3, 1, 48}, 0.3),
             {.padding = SamePadding(), .groups = 48});
    h = Relu(h + m.Parameter(layer + "_b", {48}, 0.01));
  }
  return Minimize(Mean(Square(h)), Adam());
}

Value Pairwise(Model& m) {
  const Value points = m.Parameter("points", {1000, 3}, 1);
  const Value squares = Sum(Square(Unsqueeze(points, 1) - Unsqueeze(points, 0)), {.axes = {2}});
  return Minimize(Mean(Exp(-squares)), Sgd{1e-6});
}

}  // namespace

std::vector<Workload> Variants() {
  const std::vector<int64_t> usual = {784, 256, 128, 10};
  return {MlpVariant("mlp_odd", 97, {301, 203, 77, 13}),
          MlpVariant("mlp_batch1", 1, usual),
          MlpVariant("mlp_batch4096", 4096, usual),
          MlpVariant("mlp_float64", 128, usual, kFloat64),
          MlpVariant("mlp_wide", 64, {2048, 4096, 2048, 10}),
          {"mlp_forward", kFloat32, [=](Model& m) { return MlpLoss(m, 128, usual); }},
          {"cnn_forward", kFloat32, CnnLoss},
          {"embedding", kFloat32, LargeEmbedding},
          {"depthwise", kFloat32, Depthwise},
          {"pairwise", kFloat32, Pairwise}};
}

}  // namespace pullback::bench
