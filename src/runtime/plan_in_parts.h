#pragma once

#include "cpu/make_plan.h"
#include "runtime/split_program.h"

namespace pullback::internal {

// Whether pieces that are alike get one plan, which then names the nodes of the first of them in
// its errors and profiles, and has no summary of groups. It changes no result.
enum class Sharing : uint8_t { kNone, kAlike };

// A plan with one part for each piece. It takes over those of `earlier` that fit, which may be
// null. Throws Error.
Plan PlanInParts(const SplitProgram& split, const Target& target, const DimBindings& bindings,
                 const Boundary& boundary, int threads, Sharing sharing, const Plan* earlier);

}  // namespace pullback::internal
