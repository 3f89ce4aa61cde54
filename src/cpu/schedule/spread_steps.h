#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// For a loop's body whose rows do not fit in one core's cache. Even its short groups are then worth
// sharing, since a thread takes the same rows in each of them, at every step.
void SpreadSteps(Loops& loops);

}  // namespace pullback::internal
