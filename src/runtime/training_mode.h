#pragma once

#include "graph/node.h"
#include "pullback/graph.h"

namespace pullback::internal {

// For a program that updates no parameter, and whose mode is not given. Gradients of parameters may
// be for an optimizer outside or for a study of the finished model, so this throws Error if the
// function has those and the mode would change them.
void RequireInferenceIsMeant(const Graph& graph, const Function& function, std::string_view option);

}  // namespace pullback::internal
