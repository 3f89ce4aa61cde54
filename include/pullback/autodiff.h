// Derivatives, as nodes added to the same graph. They can be saved and differentiated again.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>

#include "pullback/value.h"

namespace pullback {

struct GradOptions {
  // The gradient that arrives at the result, in its shape. Needed unless the result is a scalar.
  Value upstream = {};
  // Gives zeros for a value that the result does not depend on, instead of an error.
  bool zeros_if_unused = false;
};

// Reverse mode: the gradient of `result` with respect to each of `wrt`, which may be any float
// values of its graph.
Values Grad(Operand result, const Values& wrt, const GradOptions& options = {});

inline Value Grad(Operand result, std::same_as<Value> auto wrt, const GradOptions& options = {}) {
  return Grad(result, Values{wrt}, options)[0];
}

// For `auto [dw, db] = Grad(loss, w, b);`.
template <std::same_as<Value>... Wrt>
  requires(sizeof...(Wrt) > 1)
std::array<Value, sizeof...(Wrt)> Grad(Operand result, Wrt... wrt) {
  std::array<Value, sizeof...(Wrt)> gradients;
  std::ranges::copy(Grad(result, Values{wrt...}), gradients.begin());
  return gradients;
}

// Forward mode: how each of `results` moves when each of `wrt` moves along its tangent.
Values Jvp(const Values& results, const Values& wrt, const Values& tangents,
           std::source_location where = std::source_location::current());

inline Value Jvp(Operand result, Value wrt, Value tangent) {
  return Jvp(Values{result.value()}, {wrt}, {tangent}, result.where())[0];
}

}  // namespace pullback
