#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// The backward Scan of a gradient recomputes each step of the forward one. Where that is costly,
// this has the forward Scan stack the values instead, and the backward one read them. So it does
// where they spare stacking carries that are as large, as the rows that a step reads of a table do.
void ShareScanValues(Function& function, const OpsPtr& ops);

}  // namespace pullback::internal
