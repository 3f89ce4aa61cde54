// Ops that rearrange axes. None of them copies. A negative axis counts from the end.
#pragma once

#include <cstdint>
#include <vector>

#include "pullback/value.h"

namespace pullback {

// Keeps the row-major order. One dimension may be -1, and is then inferred.
Value Reshape(Operand x, const Shape& shape);
// Joins the axes from `first_axis` on into one.
Value Flatten(Operand x, int64_t first_axis = 1);
// Removes an axis of size 1.
Value Squeeze(Operand x, int64_t axis);
// Inserts an axis of size 1, which becomes `axis` of the result.
Value Unsqueeze(Operand x, int64_t axis);
// Axis i of the result is axis permutation[i] of x. The default reverses the axes.
Value Transpose(Operand x, const std::vector<int64_t>& permutation = {});
Value MoveAxis(Operand x, int64_t from, int64_t to);
Value Broadcast(Operand x, const Shape& shape);

}  // namespace pullback
