#pragma once

#include "graph/node.h"
#include "passes/expand.h"

namespace pullback::internal {

// Makes one loop of those that mostly compute the same, as a Scan and each of its forward
// derivatives do. The function has been simplified, and so is the result.
Function MergeScans(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
