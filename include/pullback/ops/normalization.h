// Channels are the last axis. A scale and a shift broadcast to x, and may be literals.
#pragma once

#include <cstdint>
#include <vector>

#include "pullback/value.h"

namespace pullback {

struct NormOptions {
  std::vector<int64_t> axes = {-1};
  double epsilon = 1e-5;
};

// (x − mean) / √(variance + epsilon), with the variance over n.
Value Standardize(Operand x, const NormOptions& options = {});
Value LayerNorm(Operand x, Operand scale, Operand shift, const NormOptions& options = {});
// scale · x / √(mean of x² + epsilon).
Value RmsNorm(Operand x, Operand scale, const NormOptions& options = {});

// Standardizes each example over its spatial axes and each of `groups` runs of channels.
Value GroupNorm(Operand x, Operand scale, Operand shift, int64_t groups, double epsilon = 1e-5);

struct BatchNormOptions {
  double momentum = 0.1;  // The weight of the newest batch in the running statistics.
  double epsilon = 1e-5;
};

// Standardizes each channel: by the batch in training, and otherwise by the running statistics. If
// those are variables, training updates them, the variance over n − 1.
Value BatchNorm(Operand x, Operand scale, Operand shift, Operand running_mean,
                Operand running_variance, const BatchNormOptions& options = {});

}  // namespace pullback
