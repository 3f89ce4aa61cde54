// Derivatives, as nodes added to the same graph. They can be saved and differentiated again.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <functional>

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

// Maps `example` over the first axis of each of `batched`, and stacks its results along a new first
// axis. It is called once, and the graph computes all examples together. Outer values that it uses
// are shared. Its random ops draw for each example apart.
Values Vmap(const Values& batched, const std::function<Values(const Values&)>& example,
            std::source_location where = std::source_location::current());

inline Value Vmap(Operand batched, const std::function<Value(Value)>& example) {
  return Vmap(
      Values{batched.value()}, [&](const Values& x) { return Values{example(x[0])}; },
      batched.where())[0];
}

enum class JacobianMode : uint8_t {
  kByShape,  // Whichever the sizes make cheaper.
  kForward,  // One direction for each element of x.
  kReverse,  // One for each element of y.
};

struct JacobianOptions {
  JacobianMode mode = JacobianMode::kByShape;
  // Gives zeros for a value that y does not depend on, instead of an error.
  bool zeros_if_unused = false;
};

// For each x of `wrt`, the derivative of each element of y by each element of x, in the axes of y
// and then those of x. One pass computes them all.
Values Jacobian(Operand y, const Values& wrt, const JacobianOptions& options = {});

inline Value Jacobian(Operand y, std::same_as<Value> auto x, const JacobianOptions& options = {}) {
  return Jacobian(y, Values{x}, options)[0];
}

inline Value Jacobian(Operand y, Value x, JacobianMode mode) {
  return Jacobian(y, x, JacobianOptions{.mode = mode});
}

// For `auto [a, b] = Jacobian(next, x, u);`.
template <std::same_as<Value>... Wrt>
  requires(sizeof...(Wrt) > 1)
std::array<Value, sizeof...(Wrt)> Jacobian(Operand y, Wrt... wrt) {
  std::array<Value, sizeof...(Wrt)> jacobians;
  std::ranges::copy(Jacobian(y, Values{wrt...}), jacobians.begin());
  return jacobians;
}

// For a scalar y. The Hessian has the axes of x twice, and `vector` the shape of x.
Value Hessian(Operand y, Value x);
Value HessianVectorProduct(Operand y, Value x, Value vector);

}  // namespace pullback
