#pragma once

#include "cpu/loops.h"
#include "cpu/plan.h"

namespace pullback::internal {

// Marks the copies that only lay out state which the plan does not write, such as transposed
// weights. A run repeats them only if the state has changed since the last.
void MarkPacking(Loops& loops);

// Puts those before all other stages, once those have been assigned.
void PackFirst(Loops& loops);

// Whether the buffer is such a copy, and more than a step on the way to another. It then has memory
// of its own, outside the arena.
bool OutlastsTheRun(const Loops& loops, const Buffer& buffer);

Packed DescribePacked(const Loops& loops, const Buffer& buffer);

}  // namespace pullback::internal
