#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Beyond this, a Scan recomputes and accumulates in its steps, so that its memory stays small.
inline constexpr int64_t kMostBytesStackedForSpeed = int64_t{256} << 20;

// Moves work out of each Scan: before it what is the same in every step, and after it the sums of
// products that it accumulates, which become one large product. Scatters become one likewise,
// unless the back end adds their rows in place.
Function HoistFromScans(const Function& function, const OpsPtr& ops, Primitives primitives);

}  // namespace pullback::internal
