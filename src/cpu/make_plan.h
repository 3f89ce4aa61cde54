#pragma once

#include "cpu/plan.h"
#include "cpu/target.h"
#include "graph/boundary.h"
#include "passes/optimize.h"

namespace pullback::internal {

// The compiler for the CPU. Throws Error.
Plan MakePlan(const Source& source, const Target& target, const DimBindings& bindings,
              const Boundary& boundary);

}  // namespace pullback::internal
