#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Marks the copies that only lay out state which the plan does not write, such as transposed
// weights. A run repeats them only if the state has changed since the last.
void MarkPacking(Loops& loops);

// Puts those before all other stages, once those have been assigned.
void PackFirst(Loops& loops);

}  // namespace pullback::internal
