#pragma once

#include "graph/node.h"
#include "passes/expand.h"

namespace pullback::internal {

// Makes one loop of those that mostly compute the same, as a loop and each of its forward
// derivatives do, or a While and the one that fills its tape. The function has been simplified, and
// so is the result.
Function MergeLoops(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
