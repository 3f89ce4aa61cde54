// The ops that AddLora puts into a graph, and by which MergeLora knows what to undo.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

void RegisterAdapters(OpRegistry& ops);

}  // namespace pullback::internal
