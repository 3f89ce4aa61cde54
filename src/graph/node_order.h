#pragma once

#include <vector>

#include "absl/functional/function_ref.h"

namespace pullback::internal {

// An order in which each node follows its operands; a list that is in order already keeps it.
// `on_cycle` gets the nodes of a cycle, each an operand of the one before, and must throw.
std::vector<int> SortTopologically(const std::vector<std::vector<int>>& operands,
                                   absl::FunctionRef<void(const std::vector<int>&)> on_cycle);

}  // namespace pullback::internal
