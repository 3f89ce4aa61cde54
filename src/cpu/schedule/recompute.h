#pragma once

#include "cpu/loops.h"
#include "cpu/schedule/dependencies.h"

namespace pullback::internal {

// Computes a large array again in each later stage that reads it, where a few cheap maps of what is
// stored anyway give it. That spares its way to memory. The operations must have their stages, and
// are numbered anew if this returns true.
bool Recompute(Loops& loops, const Dependencies& dependencies);

}  // namespace pullback::internal
