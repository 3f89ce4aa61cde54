#pragma once

#include <cstdint>
#include <string_view>

#include "base/saturate.h"
#include "pullback/limits.h"

namespace pullback::internal {

// Far above any memory, and low enough that byte offsets and their sums cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 44;
inline constexpr int kMaxDimTextLength = 1024;
inline constexpr int kMaxDimTerms = 256;

inline constexpr Limits kNoLimits = {kSaturated, kSaturated, kSaturated, kSaturated, kSaturated};

// Throws Error, which says what has gone beyond which field of Limits.
[[noreturn]] void FailAtLimit(std::string_view what, std::string_view field, int64_t limit);

// `what` is the subject of "need".
void RequireMemory(std::string_view what, int64_t bytes, const Limits& limits);

}  // namespace pullback::internal
