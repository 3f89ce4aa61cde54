#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "cuda/arrays.h"

namespace pullback::internal::cuda {

// The GPU's fusion policy. A stage is its products and callouts, in order, and then its groups,
// which are independent and so can share a launch. Each array goes to the first stage that it can,
// and joins the group of its operands if a thread needs only what it has itself computed.
std::vector<Group> Fuse(Arrays& arrays, bool fuse);

// Calls `visit` for each read that computing `array` makes of one that is not inlined.
void ForEachRead(const Arrays& arrays, const Array& array,
                 absl::FunctionRef<void(const View&, bool in_step)> visit);

}  // namespace pullback::internal::cuda
