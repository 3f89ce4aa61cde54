#pragma once

#include <variant>

#include "pullback/value.h"

namespace pullback {

// A learning rate is a literal or a scalar value, such as an input that follows a schedule.
struct Sgd {
  Operand learning_rate = 0.01;
};

struct Adam {
  Operand learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

using Optimizer = std::variant<Sgd, Adam>;

// Returns `loss`. A program that computes the returned value also takes one optimizer step on
// `parameters`, by default all that the loss depends on. Adam adds variables under "adam/" in the
// current scope, so a second Adam in one graph needs a NameScope of its own.
Value Minimize(Operand loss, const Optimizer& optimizer, const Values& parameters = {});

}  // namespace pullback
