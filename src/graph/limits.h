#pragma once

#include <cstdint>

namespace pullback::internal {

inline constexpr int kMaxRank = 32;
// Far above any memory, and low enough that byte offsets and their sums cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 44;
inline constexpr int kMaxDimTextLength = 1024;
inline constexpr int kMaxDimTerms = 256;

}  // namespace pullback::internal
