#pragma once

#include "absl/functional/function_ref.h"
#include "passes/optimize.h"

namespace pullback::internal {

// Makes a plan of the function, and gives the bytes that it works in.
using Planner = absl::FunctionRef<int64_t(Function)>;

// Plans the function of primitives, with ever more of its values computed twice in place of being
// kept, until the last plan is within the source's memory budget. Throws Error if none is.
void PlanWithinBudget(Function function, const Source& source, Planner plan);

}  // namespace pullback::internal
