// 8-bit quantization, with a straight-through gradient: that of rounding is taken to be 1, and that
// of saturating is 0. Integers have no derivatives, so each quantized value has a twin of floats,
// its levels, from which the next operator reads.
#pragma once

#include "io/onnx/operator.h"

namespace pullback::internal {

// Gives levels to the results of an operator that only moves or picks quantized elements.
void CarryLevels(std::string_view name, const OnnxOperator& op, OnnxCall n);

}  // namespace pullback::internal
