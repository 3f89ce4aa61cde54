// Solves and determinants as two steps, of which the first is an elimination. All that use one
// matrix or its transpose, as a gradient does, then share that. Each is an OpDef::expand_large.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

Values LargeSolve(const Call& call);
Values LargeDeterminant(const Call& call);

}  // namespace pullback::internal
