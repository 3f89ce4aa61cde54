#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// For the fused body of a Scan, whose first inputs and outputs are its carries. If each row of the
// next carries needs only that row of the last ones, as in a batch of sequences or simulations,
// this makes the last stage one group that `repeats`. A task then takes its rows through all the
// steps: threads never wait for each other, and the carries stay in cache.
void SeparateRows(Loops& loops, int carries, int64_t steps);

}  // namespace pullback::internal
