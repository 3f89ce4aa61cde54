#pragma once

#include "cpu/schedule/dependencies.h"

namespace pullback::internal {

// Gives each operation a stage. Threads meet only between stages, so within one an operation reads
// what others write only through local dependencies. Commits get a last stage of their own.
void AssignStages(Loops& loops, const Dependencies& dependencies);

}  // namespace pullback::internal
