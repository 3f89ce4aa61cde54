#pragma once

#include "cpu/loops.h"
#include "cpu/target.h"

namespace pullback::internal {

// Finds the operations of each group that run faster as one loop nest of machine code, and brings
// them next to each other. What passes only between them then needs no memory.
void FormNests(Loops& loops, const Target& target);

}  // namespace pullback::internal
