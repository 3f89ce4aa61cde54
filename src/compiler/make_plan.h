#pragma once

#include "compiler/boundary.h"
#include "compiler/expand.h"
#include "compiler/plan.h"

namespace pullback::internal {

// What is settled when a program is compiled, before any dimension is bound.
struct Source {
  Function function;
  OpsPtr ops;
  bool training = false;
  Target target;
};

// The compiler. Throws Error.
Plan MakePlan(const Source& source, const DimBindings& bindings, const Boundary& boundary);

}  // namespace pullback::internal
