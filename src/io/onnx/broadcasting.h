// In ONNX a named size broadcasts in a run in which it is 1. In a graph only Stretch lets it.
#pragma once

#include "io/onnx/operator.h"

namespace pullback::internal {

// The size to which the two broadcast.
Dim BroadcastSize(OnnxCall n, const Dim& a, const Dim& b);

// x with each named size brought to that of `shape`, which has x's rank.
Value Stretched(Value x, const Shape& shape);

// The values in a form that ops broadcast as ONNX does, but for their last `own_axes`.
Values Broadcastable(OnnxCall n, Values values, int own_axes = 0);

}  // namespace pullback::internal
