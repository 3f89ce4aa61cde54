#pragma once

#include "cpu/schedule/dependencies.h"

namespace pullback::internal {

// Makes a group of the operations in a stage that local dependencies connect.
void Fuse(Loops& loops, const Dependencies& dependencies);

// Moves the buffers that never leave a group to the scratch.
void KeepInScratch(Loops& loops);

}  // namespace pullback::internal
