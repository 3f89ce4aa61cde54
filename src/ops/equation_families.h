// The families that src/equations defines, since their rules take derivatives inside subgraphs.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

void RegisterImplicit(OpRegistry& ops);
void RegisterOdeint(OpRegistry& ops);

}  // namespace pullback::internal
