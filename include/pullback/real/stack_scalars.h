#pragma once

#include "pullback/value.h"

namespace pullback {

// As Stack, for float64 scalars and literals, in the graph of `peer`. Where the same steps made
// each of them from an element of an array, those steps are taken on the whole array instead.
Value StackScalars(const Values& scalars, Operand peer);

}  // namespace pullback
