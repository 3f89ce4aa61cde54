#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// For a back end that changes rows in place. A sum with a term that is 0 outside a few rows becomes
// AddRows, and a table's readers come before its update, with a copy of any small slice.
Function PrepareUpdates(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
