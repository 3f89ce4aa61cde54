#pragma once

#include "cpu/loops.h"
#include "cpu/target.h"
#include "graph/boundary.h"
#include "passes/overwrites.h"

namespace pullback::internal {

// Chooses a kernel and a loop nest for each primitive. The result points into `function`.
// Each of the `shared` inputs lies in the memory of its output.
Loops Lower(const Function& function, const Boundary& boundary, const Target& target,
            const Overwrites& shared = {});

}  // namespace pullback::internal
