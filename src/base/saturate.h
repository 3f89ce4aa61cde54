// Size arithmetic that sticks at the ends of int64, so that a limit check sees an overflow.
#pragma once

#include <cstdint>
#include <limits>

namespace pullback::internal {

inline constexpr int64_t kSaturated = std::numeric_limits<int64_t>::max();

inline int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? -kSaturated : kSaturated;
  return sum;
}

inline int64_t SaturatingMul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) != (b < 0) ? -kSaturated : kSaturated;
  return product;
}

}  // namespace pullback::internal
