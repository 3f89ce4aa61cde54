#pragma once

#include "cpu/schedule/dependencies.h"

namespace pullback::internal {

// Makes a group of the operations in a stage that local dependencies connect, and moves the buffers
// that never leave a group to the scratch.
void Fuse(Loops& loops, const Dependencies& dependencies);

}  // namespace pullback::internal
