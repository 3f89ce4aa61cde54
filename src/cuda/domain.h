#pragma once

// How a group's work is spread over threads and blocks.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/round_up.h"
#include "pullback/tensor.h"

namespace pullback::internal::cuda {

inline constexpr int64_t kBlockThreads = 256;
// About half of what an A100 or an H100 holds at once.
inline constexpr int64_t kThreadsToFillAGpu = 1 << 17;

inline std::array<int64_t, 3> ThreeAxes(const Extents& shape) {
  return {shape[0], shape[1], shape[2]};
}

// Positions [outer, length, inner]. Those that differ only along the length are cut into parts, of
// which the last may be short. Each is a row, and is what a reduction reduces. Without one the
// length is 1.
struct Domain {
  int64_t rows() const { return outer * parts * inner; }
  int64_t row_length() const { return DivideUp(length, parts); }
  int64_t size() const { return outer * length * inner; }
  // Adjacent threads take adjacent elements: of one row if it lies along memory, or else of
  // adjacent rows.
  bool lanes_are_adjacent() const { return inner == 1; }
  // The threads that share a row.
  int64_t lanes() const {
    constexpr int64_t kWarp = 32;
    const auto round_up = [](int64_t n) {
      return static_cast<int64_t>(std::bit_ceil<uint64_t>(n));
    };
    return std::min(
        round_up(row_length()),
        std::clamp(round_up(DivideUp(kThreadsToFillAGpu, rows())), lanes_are_adjacent() ? kWarp : 1,
                   kBlockThreads / std::min(kWarp, round_up(inner))));
  }
  int64_t rows_per_block() const { return kBlockThreads / lanes(); }
  int64_t blocks() const { return DivideUp(rows(), rows_per_block()); }
  bool operator==(const Domain&) const = default;

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t parts = 1;
};

}  // namespace pullback::internal::cuda
