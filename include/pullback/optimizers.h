// Optimizers, as nodes of the graph. Unless a comment says otherwise they follow PyTorch.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "pullback/value.h"

namespace pullback {

// A learning rate is a literal or a scalar value.

struct Sgd {
  Operand learning_rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
};

struct AdaGrad {
  Operand learning_rate = 0.01;
  double epsilon = 1e-10;
};

struct AdaDelta {
  Operand learning_rate = 1.0;
  double decay = 0.9;
  double epsilon = 1e-6;
};

struct RmsProp {
  Operand learning_rate = 0.01;
  double decay = 0.99;
  double epsilon = 1e-8;
};

struct Adam {
  Operand learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

struct AdamW {
  Operand learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

struct AdaMax {
  Operand learning_rate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

// With a constant beta1, as in Optax.
struct Nadam {
  Operand learning_rate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

struct AmsGrad {
  Operand learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

// As in Optax.
struct AdaBelief {
  Operand learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-16;
};

using Optimizer =
    std::variant<Sgd, AdaGrad, AdaDelta, RmsProp, Adam, AdamW, AdaMax, Nadam, AmsGrad, AdaBelief>;

// From the number of steps taken so far, a float64 scalar, to a factor on the learning rate.
using Schedule = std::function<Value(Value steps)>;

// The rate is multiplied by `factor` in each `steps`: all at once, or gradually.
Schedule StepDecay(int64_t steps, double factor);
Schedule ExponentialDecay(int64_t steps, double factor);
// These fall from 1 to `last` by step `steps`, and stay there. A warm-up rises to 1 first.
Schedule PolynomialDecay(int64_t steps, double power = 1, double last = 0);
Schedule CosineDecay(int64_t steps, int64_t warmup = 0, double last = 0);
// From `lowest` up to 1 and down again in each `period`.
Schedule CyclicSchedule(int64_t period, double lowest = 0);

// Gradients are clipped first, and then the penalties are added.
struct MinimizeOptions {
  Values parameters = {};  // By default, all that the loss depends on.
  Values frozen = {};      // These are left out.
  Schedule schedule = {};
  double l1 = 0;  // As if the loss had l1·Σ|w| added.
  double l2 = 0;  // As if it had l2·Σw²/2 added.
  // Shrinks the parameters by this times the rate, apart from the gradient.
  double weight_decay = 0;
  std::optional<double> clip_value = {};
  std::optional<double> clip_norm = {};  // Of all the gradients together.
};

// Returns `loss`. A program that computes the returned value also takes one optimizer step. The
// optimizer's variables go under "optimizer/" in the current scope. Graphs on one state share them
// only if the parameters, the kind of optimizer and the schedule are all the same; a NameScope
// keeps even those apart.
Value Minimize(Operand loss, const Optimizer& optimizer, const MinimizeOptions& options = {});

}  // namespace pullback
