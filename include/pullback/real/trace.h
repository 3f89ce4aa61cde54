// The graph of a function whose arguments are arrays of Reals.
#pragma once

#include <string>
#include <vector>

#include "pullback/autodiff.h"
#include "pullback/real/matrix.h"
#include "pullback/routine.h"

namespace pullback::tracing {

class Trace {
 public:
  struct Argument {
    int64_t size;
    bool is_given;  // Then there is no derivative by it.
  };

  // Each argument is one flat input.
  explicit Trace(const std::vector<Argument>& arguments) {
    for (const auto& [size, is_given] : arguments) {
      const Value input =
          graph_.Input("argument" + std::to_string(elements_.size()), kFloat64, {size});
      elements_.push_back(Unstack(input, size));
      if (!is_given) variables_.push_back(input);
    }
  }

  Graph& graph() { return graph_; }
  const Real* argument(size_t index) const { return elements_[index].data(); }

  // The vector y, and its Jacobian by each argument that is not given.
  Values WithJacobians(Value y) const {
    Values results = Jacobian(y, variables_, {.zeros_if_unused = true});
    results.insert(results.begin(), y);
    return results;
  }

  // y, which has one element, and its gradient and Hessian by all those arguments together.
  Values WithHessian(Value y) const {
    const Value gradient = Concat(Grad(Reshape(y, {}), variables_, {.zeros_if_unused = true}), 0);
    return {y, gradient, Concat(Jacobian(gradient, variables_, {.zeros_if_unused = true}), 1)};
  }

 private:
  Graph graph_;
  Values variables_;
  std::vector<std::vector<Real>> elements_;
};

}  // namespace pullback::tracing
