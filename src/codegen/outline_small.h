#pragma once

#include "graph/op_def.h"

namespace pullback::internal::codegen {

// The function with its parts on small arrays gathered into nodes of their own, each of which is to
// become one piece of code.
Function OutlineSmall(Function function, const OpRegistry& ops);

// The body of such a node, and null for any other.
const Function* OutlinedBody(const Node& node);

}  // namespace pullback::internal::codegen
