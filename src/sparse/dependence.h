#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Lists of indices, each ascending.
using IndexLists = std::vector<std::vector<int>>;

// For each element of the function's one result, the elements of its first argument that it can
// depend on. The function is in primitives, and linear in that argument.
IndexLists FindDependence(const Function& linear);

}  // namespace pullback::internal
