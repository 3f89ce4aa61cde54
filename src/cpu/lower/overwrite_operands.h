#pragma once

#include <span>

#include "absl/container/flat_hash_set.h"
#include "cpu/loops.h"

namespace pullback::internal {

// That an operation needs no copy if one of its results lies where an operand lay.
struct Offer {
  int operation;
  size_t operand;  // Both among its arrays.
  size_t result;
};

// Takes each offer whose operation is the last to read the operand, which must be in the arena or
// one of the `own_inputs`, and not among the `kept` buffers. The offers are in order.
void OverwriteOperands(Loops& loops, std::span<const Offer> offers,
                       const absl::flat_hash_set<int>& own_inputs,
                       const absl::flat_hash_set<int>& kept);

}  // namespace pullback::internal
