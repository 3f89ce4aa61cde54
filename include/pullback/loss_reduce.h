#pragma once

#include <cstdint>

namespace pullback {

// How an unreduced loss E and its weights W, broadcast to E's shape, become the result.
// A zero denominator gives loss 0 and gradients 0.
enum class LossReduce : uint8_t {
  kNone,                      // W·E, in E's shape
  kSum,                       // Σ W·E
  kMeanByWeight,              // Σ W·E / Σ W
  kMeanByNonzeroWeightCount,  // Σ W·E / count(W ≠ 0)
};

}  // namespace pullback
