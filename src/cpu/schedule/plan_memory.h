#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Gives every buffer of the arena and of the scratch its address. Buffers whose lives do not
// overlap share memory.
void PlanMemory(Loops& loops);

}  // namespace pullback::internal
