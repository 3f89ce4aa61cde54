#pragma once

#include "cpu/kernels/kernel.h"

namespace pullback::internal {

// For a gather or a scatter, calls visit(row of the listed array, row of the indexed one) for each
// index. False at the first index out of range.
template <typename T, typename Visitor>
[[gnu::always_inline]] inline bool ForEachIndex(const KernelCall& call, size_t listed_array,
                                                const Visitor& visit) {
  const int64_t size = call.layout->parameters[0];
  const int64_t indexed_step = call.layout->parameters[1];
  const int64_t listed_step = call.stride(listed_array, 1);
  const int64_t index_step = call.stride(2, 1);
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    T* listed = call.Row<T>(listed_array, i, 0);
    T* indexed = call.Row<T>(1 - listed_array, i, 0);
    const int64_t* next = call.Row<int64_t>(2, i, 0);
    for (int64_t count = call.extent[1]; count > 0;
         --count, listed += listed_step, next += index_step) {
      const int64_t index = *next < 0 ? *next + size : *next;
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) return false;
      visit(listed, indexed + index * indexed_step);
    }
  }
  return true;
}

}  // namespace pullback::internal
