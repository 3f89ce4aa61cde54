#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// The backward Scan of a gradient recomputes each step of the forward one. Where that is costly,
// this has the forward Scan stack the values instead, and the backward one read them. So it does
// with the rows that a step reads of a large carry, which then need not be stacked.
void ShareScanValues(Function& function, const OpsPtr& ops);

}  // namespace pullback::internal
