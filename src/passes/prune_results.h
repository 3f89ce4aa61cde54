#pragma once

#include "graph/node.h"

namespace pullback::internal {

// Drops the stacked results of each Scan that nothing uses, and the work that only they need. It
// does not look inside subgraphs.
void PruneScanResults(Function& function);

}  // namespace pullback::internal
