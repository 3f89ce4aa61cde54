// The Highway targets that kernels are compiled for. Include it before any Highway header.
#pragma once

// SSSE3 lacks rounding and blends, and SVE vectors cannot be array elements.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// The fallback is then plain scalar code under every compiler, which SLEEF's vectors need.
#define HWY_BROKEN_EMU128 1

#include <hwy/targets.h>

#include "kernels/kernel.h"

namespace pullback::internal {

// The place of `set` in a table made by HWY_EXPORT. Highway's own dispatch is process-wide, but
// here each program makes its own choice.
inline size_t DispatchIndex(const InstructionSet& set) {
  hwy::ChosenTarget chosen;
  chosen.Update(set.target);
  return chosen.GetIndex();
}

}  // namespace pullback::internal
