#pragma once

#include <algorithm>

#include "cpu/kernels/kernel.h"
#include "cpu/machine.h"

namespace pullback::internal {

// How much of each row to fetch ahead. The hardware foresees no index, but follows a long row.
template <typename T>
int64_t BytesToFetchAhead(const KernelCall& call, size_t indexed_array) {
  constexpr int64_t kMostBytes = 8 * kCacheLine;
  const auto [size, step] = call.Parameters<2>();
  const int64_t bytes = call.extent[2] * int64_t{sizeof(T)};
  const bool is_far = size * step * int64_t{sizeof(T)} > kCachedBytes;
  return is_far && bytes >= kCacheLine && call.stride(indexed_array, 2) == 1
             ? std::min(bytes, kMostBytes)
             : 0;
}

// For a gather or a scatter, calls visit(row of the listed array, row of the indexed one) for each
// index. False at the first index out of range.
template <typename T, bool kFetchesAhead = false, typename Visitor>
[[gnu::always_inline]] inline bool ForEachIndex(const KernelCall& call, size_t listed_array,
                                                const Visitor& visit) {
  const int64_t size = call.layout->parameters[0];
  const int64_t indexed_step = call.layout->parameters[1];
  const int64_t listed_step = call.stride(listed_array, 1);
  const int64_t index_step = call.stride(2, 1);
  constexpr int64_t kRowsAhead = 8;
  const int64_t fetched = kFetchesAhead ? BytesToFetchAhead<T>(call, 1 - listed_array) : 0;
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    T* listed = call.Row<T>(listed_array, i, 0);
    T* indexed = call.Row<T>(1 - listed_array, i, 0);
    const int64_t* next = call.Row<int64_t>(2, i, 0);
    for (int64_t count = call.extent[1]; count > 0;
         --count, listed += listed_step, next += index_step) {
      if (fetched > 0 && count > kRowsAhead) {
        const int64_t later = std::clamp<int64_t>(next[kRowsAhead * index_step], 0, size - 1);
        for (int64_t byte = 0; byte < fetched; byte += kCacheLine) {
          __builtin_prefetch(indexed + later * indexed_step + byte / int64_t{sizeof(T)});
        }
      }
      const int64_t index = *next < 0 ? *next + size : *next;
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) return false;
      visit(listed, indexed + index * indexed_step);
    }
  }
  return true;
}

}  // namespace pullback::internal
