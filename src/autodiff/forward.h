#pragma once

#include "pullback/value.h"

namespace pullback::internal {

// The tangents of `results`, given those of `sources`. An empty Value stands for zero.
Values PushForward(const Values& results, const Values& sources, const Values& tangents);

}  // namespace pullback::internal
