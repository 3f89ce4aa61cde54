#pragma once

#include "kernels/kernel.h"

namespace pullback::internal {

// For a gather or a scatter, calls visit(i, j, offset along the indexed axis). False at the first
// index out of range.
template <typename Visitor>
[[gnu::always_inline]] inline bool ForEachIndex(const KernelCall& call, const Visitor& visit) {
  const int64_t size = call.layout->parameters[0];
  const int64_t stride = call.layout->parameters[1];
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    for (int64_t j = 0; j < call.extent[1]; ++j) {
      const int64_t index = *call.Row<int64_t>(2, i, j);
      if (index < -size || index >= size) return false;
      visit(i, j, (index < 0 ? index + size : index) * stride);
    }
  }
  return true;
}

}  // namespace pullback::internal
