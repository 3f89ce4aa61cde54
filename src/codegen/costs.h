// How long code takes, counted in the slots of a processor that starts a few instructions in each
// cycle. The figures are rough ones for Zen 4 and 5.
#pragma once

#include <vector>

#include "codegen/code.h"

namespace pullback::internal::codegen {

inline constexpr int kSlotsPerCycle = 4;

// From its operands to its result.
int SlotsToWaitFor(const Statement& statement);

// For each source, about how many slots one run spends on it.
std::vector<double> EstimateCosts(const Code& code);

// Of one run, with the waits along its longest chains.
double EstimateTime(const Code& code);

}  // namespace pullback::internal::codegen
