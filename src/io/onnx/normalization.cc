#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

double Epsilon(OnnxCall n) { return n.Float("epsilon", 1e-5); }
Value PerChannel(OnnxCall n, size_t input) { return AlongAxis(n[input], 1, n[0].rank()); }

// The model says whether it is in training. The statistics that training gives are only outputs.
Values ImportBatchNormalization(OnnxCall n) {
  Require(n.Flag("spatial", true), "statistics for each position are not supported");
  n.context.MarkAsStatistic(n[3]);
  n.context.MarkAsStatistic(n[4]);
  n.Find("is_test");
  const double momentum = n.Float("momentum", 0.9);
  const Value x = n[0];
  if (!n.Flag("training_mode") && n.output_count == 1) {
    const Value gain = n[1] * Rsqrt(n[4] + Epsilon(n));
    return {(x - PerChannel(n, 3)) * AlongAxis(gain, 1, x.rank()) + PerChannel(n, 2)};
  }
  Ints axes = AxesFrom(1, x.rank());
  Require(!axes.empty(), "needs [batch, channels, ...], not ", x.shape());
  axes[0] = 0;
  const Value mean = Mean(x, {axes});
  const Value variance = Var(x, {.axes = axes, .correction = 0});
  return {Standardize(x, {axes, Epsilon(n)}) * PerChannel(n, 1) + PerChannel(n, 2),
          n[3] * momentum + mean * (1 - momentum), n[4] * momentum + variance * (1 - momentum),
          mean, variance};
}

Value ImportInstanceNormalization(OnnxCall n) {
  Require(n[0].rank() >= 3, "needs [batch, channels, spatial axes...], not ", n[0].shape());
  return Standardize(n[0], {AxesFrom(2, n[0].rank()), Epsilon(n)}) * PerChannel(n, 1) +
         PerChannel(n, 2);
}

// Before opset 21 there is a scale and a bias for each group, and from then on for each channel.
Value ImportGroupNormalization(OnnxCall n) {
  const Value grouped = Reshape(n[0], {n[0].dim(0), n.Attribute("num_groups").i(), -1});
  const Value y = Standardize(grouped, {{2}, Epsilon(n)});
  if (n.opset < 21) return Reshape(y * AlongAxis(n[1], 1, 3) + AlongAxis(n[2], 1, 3), n[0].shape());
  return Reshape(y, n[0].shape()) * PerChannel(n, 1) + PerChannel(n, 2);
}

NormOptions OverLastAxes(OnnxCall n) { return {AxesFrom(n.Axis(-1), n[0].rank()), Epsilon(n)}; }

Values ImportLayerNormalization(OnnxCall n) {
  const NormOptions over = OverLastAxes(n);
  const Value y = LayerNorm(n[0], n[1], n.Has(2) ? n[2] : ScalarLike(n[0], 0), over);
  if (n.output_count == 1) return {y};
  return {y, Mean(n[0], {over.axes, true}), Rsqrt(Var(n[0], {over.axes, true, 0}) + over.epsilon)};
}

Value ImportLpNormalization(OnnxCall n) {
  if (n.Int("p", 2) == 2) return Normalize(n[0], {n.Axis(-1)});
  return MulOrZero(n[0], 1 / Norm1(n[0], {{n.Axis(-1)}, true}));
}

Value ImportMeanVarianceNormalization(OnnxCall n) {
  const Ints axes = n.List("axes", {0, 2, 3});
  return (n[0] - Mean(n[0], {axes, true})) / (Std(n[0], {axes, true, 0}) + 1e-9);
}

Value ImportLrn(OnnxCall n) {
  const Dim size = n.Attribute("size").i();
  const Shape none(std::max(n[0].rank(), 2), 0);
  const Value squares =
      Pad(Square(n[0]), Replaced(none, 1, {(size - 1) / 2}), Replaced(none, 1, {size / 2}));
  return n[0] *
         Pow(n.Float("bias", 1) + n.Float("alpha", 1e-4) * Mean(Windows(squares, 1, size), {{2}}),
             -n.Float("beta", 0.75));
}

}  // namespace

OnnxOperators NormalizationOperators() {
  return {{"BatchNormalization", ImportBatchNormalization},
          {"InstanceNormalization", ImportInstanceNormalization},
          {"GroupNormalization", ImportGroupNormalization},
          {"LayerNormalization", ImportLayerNormalization},
          {"RMSNormalization", [](OnnxCall n) { return RmsNorm(n[0], n[1], OverLastAxes(n)); }},
          {"LpNormalization", ImportLpNormalization},
          {"MeanVarianceNormalization", ImportMeanVarianceNormalization},
          {"LRN", ImportLrn}};
}

}  // namespace pullback::internal
