// Print is a copy to everything but a compiled program, which gives it a kernel.
#pragma once

#include "graph/function.h"

namespace pullback::internal {

// Whether the node or one in its subgraphs prints.
bool Prints(const Node& node);

// The attributes with subgraphs that print nothing, for a derivative that computes them again.
Attributes Silenced(const OpRegistry& ops, Attributes attributes);

// Gives each Print a kernel that waits for the one before it, and has the results wait for the
// last.
Function WithPrinting(const Function& function, const std::shared_ptr<const OpRegistry>& ops);

// x, but not before `earlier` is computed. A dtype without arithmetic cannot wait.
Value WaitingFor(Value x, Value earlier);

}  // namespace pullback::internal
