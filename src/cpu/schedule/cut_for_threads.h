#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Cuts the groups that have too few tasks for this many threads. It leaves alone the tiles of
// whatever sums across rows, and so changes no bit of a result.
void CutForThreads(Loops& loops, int threads);

// The part of a product that one of its group's strips computes.
Operation StripOf(Operation product, int64_t strip, int64_t strips);

}  // namespace pullback::internal
