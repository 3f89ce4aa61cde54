// For a size and a positive divisor.
#pragma once

#include <cstdint>

namespace pullback::internal {

constexpr int64_t DivideUp(int64_t size, int64_t divisor) { return (size + divisor - 1) / divisor; }
constexpr int64_t RoundUp(int64_t size, int64_t divisor) {
  return DivideUp(size, divisor) * divisor;
}

}  // namespace pullback::internal
