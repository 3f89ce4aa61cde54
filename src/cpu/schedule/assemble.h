#pragma once

#include "absl/functional/function_ref.h"
#include "cpu/loops.h"
#include "cpu/plan.h"
#include "graph/boundary.h"

namespace pullback::internal {

using SubgraphPlanner = absl::FunctionRef<Plan(const Node& owner, const Function&)>;

// Turns the annotated loops of `function` into instructions.
Plan Assemble(const Function& function, const Loops& loops, const Boundary& boundary,
              const InstructionSet& set, SubgraphPlanner plan_subgraph);

}  // namespace pullback::internal
