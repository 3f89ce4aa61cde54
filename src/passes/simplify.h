#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Folds constants, merges common subexpressions, applies the identities of algebra.h and removes
// dead code, in a function of primitives and in its subgraphs.
Function Simplify(Function function, bool training, const OpsPtr& ops);

}  // namespace pullback::internal
