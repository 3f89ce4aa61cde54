#pragma once

#include "cpu/executor/tile.h"

namespace pullback::internal {

// Runs a host kernel on the tile's rows, or a control-flow node. Throws Error.
void RunCallout(const Instruction& instruction, const Tile& tile);

}  // namespace pullback::internal
