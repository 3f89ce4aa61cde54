#pragma once

#include "cpu/loops.h"

namespace pullback::internal {

// Lets an update write straight into the state, and drops its commit, wherever nothing can fail
// after that write and nothing reads the old value after it.
void UpdateInPlace(Loops& loops);

}  // namespace pullback::internal
