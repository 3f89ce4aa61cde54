#include <limits>
#include <numbers>

#include "ops/array/reduction.h"
#include "ops/families.h"
#include "ops/nn/loss_reduction.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/index.h"
#include "pullback/ops/math.h"

namespace pullback {

using internal::ApplyLoss;

Value SquaredError(Operand predictions, Operand labels, const LossOptions& options) {
  return ApplyLoss("SquaredError", {predictions, labels}, options);
}
Value AbsoluteDifference(Operand predictions, Operand labels, const LossOptions& options) {
  return ApplyLoss("AbsoluteDifference", {predictions, labels}, options);
}
Value Hinge(Operand logits, Operand labels, const LossOptions& options) {
  return ApplyLoss("Hinge", {logits, labels}, options);
}
Value PairwiseSquaredError(Operand predictions, Operand labels, const LossOptions& options) {
  return ApplyLoss("PairwiseSquaredError", {predictions, labels}, options);
}
Value L2Loss(Operand x, const LossOptions& options) { return ApplyLoss("L2Loss", {x}, options); }
Value Huber(Operand predictions, Operand labels, const HuberOptions& options) {
  return ApplyLoss("Huber", {predictions, labels}, {options.weights, options.reduce},
                   {{"delta", options.delta}});
}
Value LogLoss(Operand probabilities, Operand labels, const LogLossOptions& options) {
  return ApplyLoss("LogLoss", {probabilities, labels}, {options.weights, options.reduce},
                   {{"epsilon", options.epsilon}});
}
Value LogPoisson(Operand log_rates, Operand labels, const LogPoissonOptions& options) {
  return ApplyLoss("LogPoisson", {log_rates, labels}, {options.weights, options.reduce},
                   {{"full", options.full}});
}
Value SigmoidCrossEntropy(Operand logits, Operand labels,
                          const SigmoidCrossEntropyOptions& options) {
  return ApplyLoss(
      "SigmoidCrossEntropy", {logits, labels}, {options.weights, options.reduce},
      {{"label_smoothing", options.label_smoothing}, {"positive_weight", options.positive_weight}});
}
Value SoftmaxCrossEntropy(Operand logits, Operand labels,
                          const SoftmaxCrossEntropyOptions& options) {
  return ApplyLoss("SoftmaxCrossEntropy", {logits, labels}, {options.weights, options.reduce},
                   {{"axis", options.axis}, {"label_smoothing", options.label_smoothing}});
}
Value SparseSoftmaxCrossEntropy(Operand logits, Operand labels,
                                const SoftmaxCrossEntropyOptions& options) {
  return ApplyLoss("SparseSoftmaxCrossEntropy", {logits, labels}, {options.weights, options.reduce},
                   {{"axis", options.axis},
                    {"label_smoothing", options.label_smoothing},
                    {"ignored_label", options.ignored_label}});
}
Value CosineDistanceLoss(Operand predictions, Operand labels, const AxisLossOptions& options) {
  return ApplyLoss("CosineDistanceLoss", {predictions, labels}, {options.weights, options.reduce},
                   {{"axis", options.axis}});
}
Value KlDivergence(Operand log_probabilities, Operand labels, const AxisLossOptions& options) {
  return ApplyLoss("KlDivergence", {log_probabilities, labels}, {options.weights, options.reduce},
                   {{"axis", options.axis}});
}

namespace internal {
namespace {

using Formula = Value (*)(const Call&, Value prediction, Value label);

// [B] against [B, 1] would broadcast to [B, B] and train on nonsense, so shapes must be equal.
OpDef PairedLoss(std::string name, std::string summary, std::vector<AttributeSpec> attributes,
                 Formula formula) {
  return Loss(std::move(name), std::move(summary), 2, std::move(attributes),
              [formula](const Call& call) {
                Require(call.Equal(call[0].shape(), call[1].shape()),
                        "predictions and labels differ in shape: ", call[0].shape(), " and ",
                        call[1].shape());
                SharedDType(call.operands.first(2), Domain::kFloats);
                return formula(call, call[0], call[1]);
              });
}

double Smoothing(const Call& call) {
  const double smoothing = call.attributes.Float("label_smoothing");
  Require(smoothing >= 0 && smoothing <= 1, "the label smoothing ", smoothing,
          " is outside [0, 1]");
  return smoothing;
}

Value ClippedError(const Call& call) {
  const double delta = call.attributes.Float("delta");
  Require(delta > 0, "delta must be positive, not ", delta);
  return Clip(call[0], -delta, delta);
}

Value LogLossFormula(const Call& call, Value p, Value y) {
  const double epsilon = call.attributes.Float("epsilon");
  return -(MulOrZero(y, Log(p + epsilon)) + MulOrZero(1 - y, Log(1 - p + epsilon)));
}

Value LogPoissonFormula(const Call& call, Value x, Value y) {
  const Value loss = Exp(x) - MulOrZero(y, x);
  if (!call.attributes.Bool("full")) return loss;
  return loss + Where(y > 1, y * Log(y) - y + 0.5 * Log(2 * std::numbers::pi * y), 0);
}

// softplus(x) − x·y, in a form that neither cancels nor makes NaN of an infinite logit.
Value SigmoidCrossEntropyFormula(const Call& call, Value x, Value y) {
  const double smoothing = Smoothing(call);
  if (smoothing > 0) y = y * (1 - smoothing) + smoothing / 2;
  return MulOrZero(1 - y, Softplus(x)) +
         MulOrZero(y * call.attributes.Float("positive_weight"), Softplus(-x));
}

// Mixes the log-likelihood of the labels with that of the uniform distribution.
Value SmoothedCrossEntropy(const Call& call, Value log_likelihood, Value counted = {}) {
  const double smoothing = Smoothing(call);
  if (smoothing == 0) return -log_likelihood;
  const int64_t axis = AxisOf(call, call[0]);
  const Value uniform = Mean(LogSoftmax(call[0], axis), {{axis}});
  return -((1 - smoothing) * log_likelihood +
           smoothing * (counted.ok() ? Where(counted, uniform, 0) : uniform));
}

Value SoftmaxCrossEntropyFormula(const Call& call, Value x, Value y) {
  const int64_t axis = AxisOf(call, x);
  return SmoothedCrossEntropy(call, Sum(MulOrZero(y, LogSoftmax(x, axis)), {{axis}}));
}

// The labels of a call, with a class axis of size 1.
struct Labels {
  explicit Labels(const Call& call) : axis(AxisOf(call, call[0])) {
    classes = Unsqueeze(AsIndices(call[1]), axis);
    if (call.attributes.Has("ignored_label")) {
      counted = classes != call.attributes.Int("ignored_label");
    }
    classes = CheckedIndices(ZeroIfIgnored(classes), call[0].dim(axis), "a label");
  }

  Value ZeroIfIgnored(Value x) const { return counted.ok() ? Where(counted, x, 0) : x; }

  int64_t axis;
  Value classes;
  Value counted;  // Empty if no label is ignored.
};

Unreduced SparseSoftmaxCrossEntropyFormula(const Call& call) {
  const Value x = call[0];
  const int64_t axis = AxisOf(call, x);
  Require(call.Equal(call[1].shape(), Replaced(x.shape(), axis, {})), "the labels ",
          call[1].shape(), " must have the shape of the logits ", x.shape(),
          " without the class axis");
  const int64_t ignored = call.attributes.Int("ignored_label");
  const Value counted = AsIndices(call[1]) != ignored;
  const Value log_likelihood =
      Apply("LogSoftmaxAt", {x, call[1]}, {{"axis", axis}, {"ignored_label", ignored}});
  return {SmoothedCrossEntropy(call, log_likelihood, counted), counted};
}

// The logit is picked before it is shifted, so that no array of the logits' size is written.
Value ExpandLogSoftmaxAt(const Call& call) {
  const Labels labels(call);
  const Exponentials e = ShiftedExponentials(call[0], {labels.axis});
  const Value picked = GatherAlong(call[0], labels.classes, labels.axis);
  const Value shifted =
      Where(picked == std::numeric_limits<double>::infinity(), 0, picked - e.shift);
  return Squeeze(labels.ZeroIfIgnored(shifted - Log(e.positive_sum)), labels.axis);
}

// Every class has a slope. The expansion picks one, and only a run could tell that it leaves no
// example out. An ignored label has slopes of 0 and selects nothing, since a mask would follow the
// gradient through every layer of the model.
Value LogSoftmaxAtJvp(const Call& call, const Values& tangents) {
  const Value x = call[0];
  const Labels labels(call);
  const int64_t axis = labels.axis;
  const Value classes =
      Reshape(Iota(call.builder, x.dim(axis)), Replaced(Shape(x.rank(), 1), axis, {x.dim(axis)}));
  const Value slopes = Cast(classes == labels.classes, x.dtype()) - Softmax(x, axis);
  return Sum(tangents[0] * labels.ZeroIfIgnored(slopes), {{axis}});
}

// The mean of (dᵢ − dⱼ)² over pairs is twice the sample variance. One element has no pairs.
Value PairwiseFormula(const Call& call, Value p, Value y) {
  const Value errors = Flatten(p - y);
  const Value count = DimValue(call.builder, errors.dim(1), kInt64);
  return Where(count > 1, 2 * Var(errors, {.axes = {1}}), 0);
}

Value KlFormula(const Call& call, Value log_p, Value y) {
  return Sum(MulOrZero(y, Log(y) - log_p), {{AxisOf(call, y)}});
}

}  // namespace

void RegisterLosses(OpRegistry& ops) {
  ops.Add(PairedLoss("SquaredError", "(p − y)².", {},
                     [](const Call&, Value p, Value y) { return Square(p - y); }),
          {Trait::kLossOfSquares});
  ops.Add(PairedLoss("AbsoluteDifference", "The magnitude of p − y.", {},
                     [](const Call&, Value p, Value y) { return Abs(p - y); }));
  ops.Add({.name = "HuberPenalty",
           .summary = "x²/2 within delta of 0, and linear beyond.",
           .attributes = {{"delta", 1.0}},
           .expand =
               [](const Call& c) {
                 const Value clipped = ClippedError(c);
                 return clipped * (c[0] - 0.5 * clipped);
               },
           .jvp = FromPartials({ClippedError}),
           .batch = BatchElementwise});
  ops.Add(PairedLoss("Huber", "HuberPenalty(p − y), so that outliers pull less.", {{"delta", 1.0}},
                     [](const Call& c, Value p, Value y) {
                       return Apply("HuberPenalty", {p - y},
                                    {{"delta", c.attributes.Float("delta")}});
                     }));
  ops.Add(PairedLoss("Hinge", "max(0, 1 − (2y − 1)·x).", {},
                     [](const Call&, Value x, Value y) { return Relu(1 - (2 * y - 1) * x); }));
  ops.Add(PairedLoss("LogLoss", "−y·ln(p + ε) − (1 − y)·ln(1 − p + ε).", {{"epsilon", 1e-7}},
                     LogLossFormula));
  ops.Add(PairedLoss("LogPoisson", "eˣ − y·x, and if full, Stirling's ln y! where y > 1.",
                     {{"full", false}}, LogPoissonFormula));
  ops.Add(PairedLoss("SigmoidCrossEntropy", "softplus(x) − x·y.",
                     {{"label_smoothing", 0.0}, {"positive_weight", 1.0}},
                     SigmoidCrossEntropyFormula));
  std::vector<AttributeSpec> classes = {{"axis", -1}, {"label_smoothing", 0.0}};
  ops.Add(PairedLoss("SoftmaxCrossEntropy", "−Σ y·LogSoftmax(x) over the class axis.", classes,
                     SoftmaxCrossEntropyFormula));
  ops.Add({.name = "LogSoftmaxAt",
           .summary = "The element of LogSoftmax(x) that a label names along the axis, or 0 for "
                      "the ignored label.",
           .arity = 2,
           .attributes = {{"axis", -1}, {"ignored_label", AttributeKind::kInt, kOptional}},
           .expand = ExpandLogSoftmaxAt,
           .jvp = LogSoftmaxAtJvp,
           .batch = BatchAlongAxis});
  classes.emplace_back("ignored_label", SoftmaxCrossEntropyOptions().ignored_label);
  ops.Add(Loss("SparseSoftmaxCrossEntropy", "SoftmaxCrossEntropy with class numbers as labels.", 2,
               classes, SparseSoftmaxCrossEntropyFormula));
  ops.Add(PairedLoss(
      "CosineDistanceLoss", "1 − Σ p·y along an axis, which is kept.", {{"axis", -1}},
      [](const Call& c, Value p, Value y) { return 1 - Sum(p * y, {{AxisOf(c, p)}, true}); }));
  ops.Add(
      PairedLoss("PairwiseSquaredError",
                 "Per example, the mean of (dᵢ − dⱼ)² over pairs of errors.", {}, PairwiseFormula),
      {Trait::kLossOfSquares});
  ops.Add(PairedLoss("KlDivergence", "Σ y·(ln y − x) along an axis, for log-probabilities x.",
                     {{"axis", -1}}, KlFormula));
  OpDef l2 = Loss("L2Loss", "x² / 2.", 1, {}, [](const Call& c) { return 0.5 * Square(c[0]); });
  l2.attributes.back().fallback = LossReduce::kSum;
  ops.Add(std::move(l2), {Trait::kLossOfSquares});
}

}  // namespace internal
}  // namespace pullback
