#pragma once

#include "cpu/loops.h"
#include "cpu/target.h"
#include "graph/boundary.h"

namespace pullback::internal {

// Chooses a kernel and a loop nest for each primitive. The result points into `function`.
Loops Lower(const Function& function, const Boundary& boundary, const Target& target);

}  // namespace pullback::internal
