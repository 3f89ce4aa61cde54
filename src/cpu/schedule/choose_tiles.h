#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Cuts each group into tiles that stay in cache, and its tiles into chunks for the threads. Both
// depend on shapes alone, so the number of threads never changes a result.
void ChooseTiles(Loops& loops);

// Gives a group without partial results smaller tiles, if that many threads then finish it sooner.
void ChooseTilesFor(int64_t threads, const Loops& loops, Group& group);

}  // namespace pullback::internal
