#pragma once

#include "cpu/plan.h"
#include "cpu/target.h"
#include "graph/boundary.h"
#include "passes/optimize.h"

namespace pullback::internal {

// The compiler for the CPU. The number of threads that will run the plan changes only its speed.
// Throws Error.
Plan MakePlan(const Source& source, const Target& target, const DimBindings& bindings,
              const Boundary& boundary, int threads = 1);

}  // namespace pullback::internal
