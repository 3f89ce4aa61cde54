// The gradient of 3×3 filters in float32, which passes over zeros in the outputs' gradient where
// they are many, as they are below a ReLU or a max pooling.
#pragma once

#include "cpu/kernels/kernel.h"

namespace pullback::internal {

// The loops and parameters are those of ImageWindows. The arrays are the filters, working space,
// inputs and outputs.
Kernel FindFilterGradient(const InstructionSet& set);

// The channels of either kind that it takes at once.
inline constexpr int64_t kFilterGradientChannels = 64;
// In elements: the sums for those channels, and one tap of them transposed.
inline constexpr int64_t kFilterGradientWorkingSpace =
    10 * kFilterGradientChannels * kFilterGradientChannels;

}  // namespace pullback::internal
