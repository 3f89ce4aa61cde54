// Products with 3×3 windows of images, by Winograd's F(2×2, 3×3): 16 multiplications give a square
// of four outputs, in place of 36. See Lavin and Gray, "Fast algorithms for convolutional neural
// networks" (2015). Only float32.
#pragma once

#include "base/round_up.h"
#include "cpu/kernels/kernel.h"

namespace pullback::internal {

struct WinogradKernels {
  // Filters [3, 3, loop 1, loop 2] to dense planes [16, loop 1, loop 2]. The parameter is the whole
  // of loop 1.
  Kernel prepare_filters;
  // The loops and parameters are those of ImageWindows. The arrays are the outputs, working space,
  // inputs, filters and planes. Loop 1 must be whole.
  Kernel outputs;
};

WinogradKernels FindWinograd(const InstructionSet& set);

inline constexpr int64_t kWinogradPlanes = 16;
// The squares and channels that a kernel takes at once, so that its planes stay in L2.
inline constexpr int64_t kWinogradSquares = 54;
inline constexpr int64_t kWinogradChannels = 64;

// The extra cache line keeps the planes from competing for one set of the cache.
constexpr int64_t WinogradPlaneSize(int64_t rows, int64_t columns) {
  return RoundUp(rows * columns, 128) + 16;
}

// In elements.
constexpr int64_t WinogradWorkingSpace(int64_t inputs) {
  return kWinogradPlanes * (WinogradPlaneSize(kWinogradSquares, inputs) +
                            WinogradPlaneSize(kWinogradSquares, kWinogradChannels));
}

}  // namespace pullback::internal
