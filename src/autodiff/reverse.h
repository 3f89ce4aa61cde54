#pragma once

#include "pullback/value.h"

namespace pullback::internal {

// The cotangents of `sources`, given those of `results`. An empty Value stands for zero.
Values PullBack(const Values& results, const Values& sources, const Values& cotangents);

// The same for results that are derivatives already, and linear in the sources.
Values PullBackLinear(const Values& results, const Values& sources, const Values& cotangents);

}  // namespace pullback::internal
