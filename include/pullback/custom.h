// Gradients and ops of your own.
#pragma once

#include <functional>

#include "absl/types/span.h"
#include "pullback/graph.h"

namespace pullback {

// Builds the gradient of each input from `upstream`, the gradients of the results. An empty Value
// stands for zero. Forward mode is derived from it, which is right if it is linear in `upstream`.
using GradientRule =
    std::function<Values(const Values& inputs, const Values& results, const Values& upstream)>;

// forward(inputs), with `gradient` in place of its own. Both are stored as subgraphs, so they are
// saved with the graph. They may use outer values, whose derivatives are those of `forward`.
Values CustomGradient(const Values& inputs, const std::function<Values(const Values&)>& forward,
                      const GradientRule& gradient,
                      std::source_location where = std::source_location::current());

struct ArrayType {
  DType dtype = kFloat32;
  Shape shape = {};
};

struct CustomOp {
  std::string name;
  // The results' types, or why the inputs' are refused. It is asked again when names are bound.
  std::function<absl::StatusOr<std::vector<ArrayType>>(const std::vector<ArrayType>&)> types;
  // Fills every element of the results. All arrays are dense and row-major. It must depend on its
  // inputs alone, and may be called from several threads, or while compiling if they are constant.
  std::function<absl::Status(absl::Span<const TensorView>, absl::Span<const MutableTensorView>)>
      kernel;
  // Without it, a derivative through the op is an error.
  GradientRule gradient = {};
};

// A registry for Graph and Load, with these ops and those of `base`.
absl::StatusOr<std::shared_ptr<const OpRegistry>> ExtendOps(
    const std::vector<CustomOp>& ops,
    const std::shared_ptr<const OpRegistry>& base = StandardOps());

// Applies an op of the graph's registry that has `result_count` results.
Values CallOp(std::string_view name, const Values& inputs, int result_count = 1,
              std::source_location where = std::source_location::current());

}  // namespace pullback
