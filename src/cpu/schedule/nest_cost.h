#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Whether the buffer is written and read by members of the nest alone, which `is_member` knows.
bool StaysInNest(const Buffer& buffer, absl::FunctionRef<bool(int operation)> is_member);

// Rough times, in nanoseconds, of the nest and of the kernels that it would replace.
double CostOfNest(const Loops& loops, const Nest& nest, absl::FunctionRef<bool(int)> is_member);
double CostOfKernels(const Loops& loops, const Nest& nest);

}  // namespace pullback::internal
