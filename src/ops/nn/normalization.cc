#include "pullback/ops/normalization.h"

#include <numeric>

#include "ops/array/reduction.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"

namespace pullback {
namespace {

internal::Attributes ToAttributes(const NormOptions& options) {
  return {{"axes", options.axes}, {"epsilon", options.epsilon}};
}

}  // namespace

using internal::Apply;

Value Standardize(Operand x, const NormOptions& options) {
  return Apply("Standardize", {x}, ToAttributes(options));
}
Value LayerNorm(Operand x, Operand scale, Operand shift, const NormOptions& options) {
  return Apply("LayerNorm", {x, scale, shift}, ToAttributes(options));
}
Value RmsNorm(Operand x, Operand scale, const NormOptions& options) {
  return Apply("RmsNorm", {x, scale}, ToAttributes(options));
}
Value GroupNorm(Operand x, Operand scale, Operand shift, int64_t groups, double epsilon) {
  return Apply("GroupNorm", {x, scale, shift}, {{"groups", groups}, {"epsilon", epsilon}});
}

Value BatchNorm(Operand x, Operand scale, Operand shift, Operand running_mean,
                Operand running_variance, const BatchNormOptions& options) {
  const internal::Operands operands = {x, scale, shift, running_mean, running_variance};
  return internal::Build("BatchNorm", operands, [&](internal::Builder& builder) {
    const Values results = Apply("BatchNorm", 3, operands,
                                 {{"momentum", options.momentum}, {"epsilon", options.epsilon}});
    std::vector<Update> updates = {{running_mean.value(), results[1]},
                                   {running_variance.value(), results[2]}};
    std::erase_if(updates, [](const Update& update) {
      return !update.target.ok() ||
             internal::NodeOf(update.target).op->primitive != internal::Primitive::kVariable;
    });
    return updates.empty() || builder.context.inference ? results[0]
                                                        : WithUpdates(results[0], updates);
  });
}

namespace internal {
namespace {

ReduceOptions Over(const Call& call) { return {call.attributes.Get<Ints>("axes"), true}; }

double Epsilon(const Call& call) {
  const double epsilon = call.attributes.Float("epsilon");
  Require(epsilon >= 0, "epsilon cannot be ", epsilon);
  return epsilon;
}

Value InverseRms(const Call& call, Value x) {
  return Rsqrt(Mean(Square(x), Over(call)) + Epsilon(call));
}
Value Centred(const Call& call, Value x) { return Deviations(x, Over(call).axes); }

Value ExpandStandardize(const Call& call) {
  const Value centred = Centred(call, call[0]);
  return centred * InverseRms(call, centred);
}

// Fewer passes than the derivative of the expansion.
Value StandardizeJvp(const Call& call, const Values& tangents) {
  const Value y = call.result();
  const Value scaled = tangents[0] * InverseRms(call, Centred(call, call[0]));
  return scaled - Mean(scaled, Over(call)) - Mean(scaled * y, Over(call)) * y;
}

// Applies the scale, and the shift if there is one.
Value Affine(const Call& call, Value x) {
  for (const Value operand : call.operands.subspan(1, std::min<size_t>(call.size() - 1, 2))) {
    Require(BroadcastsTo(call, operand.shape(), x.shape()), "the scale or shift ", operand.shape(),
            " does not broadcast to ", x.shape());
  }
  return call.size() > 2 ? x * call[1] + call[2] : x * call[1];
}

Value ExpandGroupNorm(const Call& call) {
  const Value x = call[0];
  const int64_t groups = call.attributes.Int("groups");
  Require(x.rank() >= 2, "needs [batch, ..., channels], not ", x.shape());
  Require(groups >= 1 && call.Equal(x.dim(-1) / groups * groups, x.dim(-1)), x.dim(-1),
          " channels do not make ", groups, " equal groups");
  const Value grouped =
      Reshape(x, {x.dim(0), SizeOfAxes(x.shape(), 1, x.rank() - 1), groups, x.dim(-1) / groups});
  return Affine(call, Reshape(Standardize(grouped, {{1, 3}, Epsilon(call)}), x.shape()));
}

Ints BatchAxes(Value x) {
  Ints axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// The factor that standardizes each channel by the running statistics, and the result of that.
Value RunningFactor(const Call& call) { return Rsqrt(call[4] + Epsilon(call)); }
Value Inferred(const Call& call) { return (call[0] - call[3]) * RunningFactor(call); }

Values ExpandBatchNorm(const Call& call) {
  const Value x = call[0];
  Require(x.rank() >= 2, "needs [batch, ..., channels], not ", x.shape());
  const double momentum = call.attributes.Float("momentum");
  Require(momentum >= 0 && momentum <= 1, "the momentum ", momentum, " is outside [0, 1]");
  for (const Value statistic : {call[3], call[4]}) {
    Require(call.Equal(statistic.shape(), {x.dim(-1)}), "a running statistic ", statistic.shape(),
            " must have one element for each channel of ", x.shape());
  }
  const Value inferred = Inferred(call);
  if (call.attributes.Bool("inference")) return {Affine(call, inferred), call[3], call[4]};

  const Ints axes = BatchAxes(x);
  const Value training = call.builder.Add("IsTraining", {});
  // A batch of one has no sample variance, and its mean is mostly noise, so it changes neither.
  const Value count = DimValue(call.builder, SizeOfAxes(x.shape(), 0, x.rank() - 1), kInt64);
  const auto next = [&](Value running, Value latest) {
    return Where(training & (count > 1), running + momentum * (latest - running), running);
  };
  return {Affine(call, Where(training, Standardize(x, {axes, Epsilon(call)}), inferred)),
          next(call[3], Mean(x, {axes})), next(call[4], Var(x, {axes}))};
}

Values PullBackExpansion(const Call& call, const Values& cotangents,
                         const std::vector<bool>& wanted) {
  Values operands(call.operands.begin(), call.operands.end());
  Values sources(call.size());
  for (size_t i = 0; i < call.size(); ++i) {
    if (wanted[i]) sources[i] = operands[i] = Copy(operands[i]);
  }
  return call.differentiator->pull_back(
      call.op.expand({call.builder, call.op, operands, call.attributes}), sources, cotangents);
}

// The two sums that give the gradients of the scale and the shift serve that of x too. One formula
// for training and inference also spares merging the masks of two.
Values BatchNormVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  if (cotangents[1].ok() || cotangents[2].ok() || wanted[3] || wanted[4] || call[1].rank() > 1 ||
      call[2].rank() > 1) {
    return PullBackExpansion(call, cotangents, wanted);
  }
  const Value x = call[0];
  const Value g = cotangents[0];
  const ReduceOptions over_batch = {BatchAxes(x), true};
  const auto scaled = [&](Value cotangent, Value factor) {
    return IsMask(call, call[1]) ? MulOrZero(call[1], cotangent) * factor
                                 : cotangent * (call[1] * factor);
  };
  if (call.attributes.Bool("inference")) {
    return {scaled(g, RunningFactor(call)), g * Inferred(call), g, Value(), Value()};
  }
  const Value training = call.builder.Add("IsTraining", {});
  const Value y = Where(training, Standardize(x, {over_batch.axes, Epsilon(call)}), Inferred(call));
  const Value variance = Mean(Square(Deviations(x, over_batch.axes)), over_batch);
  const Value for_shift = Sum(g, over_batch);
  const Value for_scale = Sum(g * y, over_batch);
  const Value count = DimValue(call.builder, SizeOfAxes(x.shape(), 0, x.rank() - 1), x.dtype());
  const Value shared = Accounted(for_shift) / count + Accounted(for_scale) / count * y;
  const Value for_x = scaled(Pooled(Accounted(g) - Where(training, shared, 0), g, training),
                             Where(training, Rsqrt(variance + Epsilon(call)), RunningFactor(call)));
  return {for_x, for_scale, for_shift, Value(), Value()};
}

}  // namespace

void RegisterNormalization(OpRegistry& ops) {
  const AttributeSpec epsilon = {"epsilon", 1e-5};
  const std::vector<AttributeSpec> over_axes = {{"axes", Ints{-1}}, epsilon};
  ops.Add({.name = "Standardize",
           .summary = "(x − mean) / √(variance + ε).",
           .attributes = over_axes,
           .expand = ExpandStandardize,
           .jvp = StandardizeJvp,
           .batch = BatchOverAxes});
  ops.Add({.name = "LayerNorm",
           .summary = "Standardize(x)·scale + shift.",
           .arity = 3,
           .attributes = over_axes,
           .expand = [](const Call& c) {
             return Affine(c, Standardize(c[0], {Over(c).axes, Epsilon(c)}));
           }});
  ops.Add({.name = "RmsNorm",
           .summary = "scale·x / √(mean of x² + ε).",
           .arity = 2,
           .attributes = over_axes,
           .expand = [](const Call& c) { return Affine(c, c[0] * InverseRms(c, c[0])); }});
  ops.Add({.name = "GroupNorm",
           .summary = "LayerNorm of each example over its spatial axes and each group of channels.",
           .arity = 3,
           .attributes = {{"groups", AttributeKind::kInt}, epsilon},
           .expand = ExpandGroupNorm});
  ops.Add({.name = "BatchNorm",
           .summary = "From x, scale, shift and the running mean and variance: the result and the "
                      "next two statistics.",
           .arity = 5,
           .attributes = {{"momentum", 0.1}, epsilon, {"inference", false}},
           .expand = ExpandBatchNorm,
           .vjp = BatchNormVjp,
           .batch = BatchExpansion});
}

}  // namespace internal
}  // namespace pullback
