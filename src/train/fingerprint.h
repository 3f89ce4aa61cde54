#pragma once

#include <cstdint>

#include "graph/node.h"

namespace pullback::internal {

// A checksum of what the function computes, going on from `sum`. Checkpoints hold it, so it must
// never change. It ignores all that follows from the order in which nodes were added, since C++
// leaves the order of a call's arguments to the compiler.
uint32_t Fingerprint(const Function& function, uint32_t sum);

}  // namespace pullback::internal
