#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// The gradient of a stencil is a sum of one array, shifted in several ways and padded with zeros,
// each time by a copy. This pads it once, so that the terms are views and the sum is one loop.
Function ShareMargins(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
