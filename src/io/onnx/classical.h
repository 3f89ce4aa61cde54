// The scalers and linear models of the domain ai.onnx.ml, as scikit-learn's converter writes them.
#pragma once

#include "io/onnx/operator.h"

namespace pullback::internal {

inline constexpr std::string_view kClassicalDomain = "ai.onnx.ml";

OnnxOperators ClassicalOperators();

// Turns the linear models' coefficients and intercepts from attributes into initializers, which
// are trained.
void StoreCoefficients(onnx::GraphProto& graph);

}  // namespace pullback::internal
