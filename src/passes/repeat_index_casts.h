#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Gives each long gather or scatter by int32 indices its own cast and check of them. Those then
// fuse with it, which is faster than storing int64 indices for the backward pass. Simplify would
// merge them again.
Function RepeatIndexCasts(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
