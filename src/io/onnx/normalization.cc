#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

double Epsilon(OnnxCall n) { return n.Float("epsilon", 1e-5); }
Value PerChannel(OnnxCall n, size_t input) { return AlongAxis(n[input], 1, n[0].rank()); }

// The statistics of the batch, and the running ones as ONNX would update them.
Values FurtherOutputs(OnnxCall n, double momentum) {
  Ints axes = AxesFrom(1, n[0].rank());
  axes[0] = 0;
  const Value mean = Mean(n[0], {axes});
  const Value variance = Var(n[0], {.axes = axes, .correction = 0});
  return {n[3] * momentum + mean * (1 - momentum), n[4] * momentum + variance * (1 - momentum),
          mean, variance};
}

// Statistics that the model stores are updated in training, as PyTorch updates them.
Values ImportBatchNormalization(OnnxCall n) {
  Require(n.Flag("spatial", true), "statistics for each position are not supported");
  Require(n[0].rank() >= 2, "needs [batch, channels, ...], not ", n[0].shape());
  n.Find("is_test");
  const double momentum = n.Float("momentum", 0.9);
  const bool in_training = n.Flag("training_mode") || n.output_count > 1;
  const std::array running = {n.context.AsStatistic(n[3]), n.context.AsStatistic(n[4])};
  const bool stored = running[0] != nullptr && running[1] != nullptr;
  const bool follows = (in_training || stored) && n.context.FollowsTheMode(in_training);
  const Values results =
      Apply("BatchNorm", 3,
            {MoveAxis(n[0], 1, -1), n[1], n[2], stored ? running[0]->latest : n[3],
             stored ? running[1]->latest : n[4]},
            {{"momentum", 1 - momentum}, {"epsilon", Epsilon(n)}, {"inference", !follows}});
  Value y = MoveAxis(results[0], -1, 1);
  if (stored && follows) {
    std::vector<Update> updates;
    for (size_t i = 1; RunningStatistic * statistic : running) {
      statistic->latest = results[i++];
      if (--statistic->calls_left == 0) updates.push_back({statistic->variable, statistic->latest});
    }
    if (!updates.empty()) y = WithUpdates(y, updates);
  }
  return n.output_count > 1 ? Joined({y}, FurtherOutputs(n, momentum)) : Values{y};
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
