#pragma once

#include "graph/node.h"
#include "ops/control/motion.h"

namespace pullback::internal {

// Where a slope jumps at a time that moves, the solution's derivative has a term that no step sees.
// So this refuses a step whose results depend on a comparison, a sign or a rounding of what moves.
// `moving` is for its arguments.
void RequireNoMovingJump(const Function& step, const Moving& moving, const OpRegistry& ops);

}  // namespace pullback::internal
