#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Replaces each host kernel that has a form in other primitives at its size by that.
Function ExpandSmallKernels(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
