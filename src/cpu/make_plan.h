#pragma once

#include "cpu/plan.h"
#include "graph/boundary.h"
#include "passes/expand.h"
#include "pullback/limits.h"

namespace pullback::internal {

// What is settled when a program is compiled, before any dimension is bound.
struct Source {
  Function function;
  OpsPtr ops;
  bool training = false;
  Target target;
  Limits limits;
};

// The passes that every device shares, which give a function of primitives. Throws Error.
Function Optimize(const Source& source, const DimBindings& bindings);

// The compiler for the CPU. Throws Error.
Plan MakePlan(const Source& source, const DimBindings& bindings, const Boundary& boundary);

}  // namespace pullback::internal
