#pragma once

#include "pullback/value.h"

namespace pullback::internal {

// The cotangents of `sources`, given those of `results`. An empty Value stands for zero.
Values PullBack(const Values& results, const Values& sources, const Values& cotangents);

}  // namespace pullback::internal
