#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Cuts each group into tiles that stay in cache, and its tiles into chunks for the threads. Both
// depend on shapes alone, so the number of threads never changes a result.
void ChooseTiles(Loops& loops);

}  // namespace pullback::internal
