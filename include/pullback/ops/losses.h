// Predictions and labels have one shape. Weights are a scalar, or have the rank of the unreduced
// loss and broadcast to it. An element of weight 0 adds exactly 0, even if its loss is NaN.
// Gradients reach predictions, labels and weights.
#pragma once

#include <cstdint>

#include "pullback/loss_reduce.h"
#include "pullback/value.h"

namespace pullback {

struct LossOptions {
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};

// Weights and reduces an elementwise loss of your own.
Value ReduceLoss(Operand unreduced, const LossOptions& options = {});

struct LossFraction {
  Value numerator;
  Value denominator;  // 1 for kNone and kSum.
};
// The two halves of ReduceLoss, so that sums over several batches can be divided once.
LossFraction ReduceLossTerms(Operand unreduced, const LossOptions& options = {});

Value SquaredError(Operand predictions, Operand labels, const LossOptions& options = {});
Value AbsoluteDifference(Operand predictions, Operand labels, const LossOptions& options = {});
// For labels of 0 and 1.
Value Hinge(Operand logits, Operand labels, const LossOptions& options = {});
// Per example (the first axis), the mean of (dᵢ − dⱼ)² over the pairs of its errors d.
Value PairwiseSquaredError(Operand predictions, Operand labels, const LossOptions& options = {});
// x² / 2. It is summed unless the options say otherwise.
Value L2Loss(Operand x, const LossOptions& options = {.reduce = LossReduce::kSum});

struct HuberOptions {
  double delta = 1;
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};
Value Huber(Operand predictions, Operand labels, const HuberOptions& options = {});

struct LogLossOptions {
  double epsilon = 1e-7;
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};
Value LogLoss(Operand probabilities, Operand labels, const LogLossOptions& options = {});

struct LogPoissonOptions {
  bool full = false;  // Adds Stirling's approximation of ln(label!).
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};
Value LogPoisson(Operand log_rates, Operand labels, const LogPoissonOptions& options = {});

struct SigmoidCrossEntropyOptions {
  double label_smoothing = 0;
  double positive_weight = 1;
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};
Value SigmoidCrossEntropy(Operand logits, Operand labels,
                          const SigmoidCrossEntropyOptions& options = {});

// The unreduced loss lacks the class axis.
struct SoftmaxCrossEntropyOptions {
  int64_t axis = -1;
  double label_smoothing = 0;
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
  int64_t ignored_label = -100;  // Its elements add nothing to a sum, a count or a gradient.
};
Value SoftmaxCrossEntropy(Operand logits, Operand labels,
                          const SoftmaxCrossEntropyOptions& options = {});
// Labels are class numbers, without the class axis. One out of range fails the run, unless it is
// the ignored label.
Value SparseSoftmaxCrossEntropy(Operand logits, Operand labels,
                                const SoftmaxCrossEntropyOptions& options = {});

struct AxisLossOptions {
  int64_t axis = -1;
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};
// 1 − Σ p·y along the axis, which is kept with size 1. Normalize other than unit vectors first.
Value CosineDistanceLoss(Operand predictions, Operand labels, const AxisLossOptions& options = {});
// Σ y·(ln y − log_p) along the axis, which is removed.
Value KlDivergence(Operand log_probabilities, Operand labels, const AxisLossOptions& options = {});

}  // namespace pullback
