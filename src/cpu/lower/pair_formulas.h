#pragma once

#include <vector>

#include "cpu/kernels/kernel.h"
#include "graph/op_def.h"

namespace pullback::internal {

struct Pairing {
  std::vector<Formula> formulas;  // For each node; only an elementwise one's has a meaning.
  std::vector<bool> absorbed;     // Whether every use of the node computes it on the way.
};

// Finds the elementwise nodes that one kernel can compute together with one of their operands.
Pairing PairFormulas(const Function& function, const InstructionSet& set, bool enabled);

}  // namespace pullback::internal
