// The Highway targets that kernels are compiled for. Include it before any Highway header.
#pragma once

// Older x86 sets lack rounding and blends, newer ones add nothing for floats, and SVE vectors
// cannot be array elements.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
// The fallback is then plain scalar code under every compiler, which SLEEF's vectors need.
#define HWY_BROKEN_EMU128 1

#include <hwy/targets.h>

#include "cpu/kernels/kernel.h"

namespace pullback::internal {

// The place of `set` in a table made by HWY_EXPORT. Highway's own dispatch is process-wide, but
// here each program makes its own choice.
inline size_t DispatchIndex(const InstructionSet& set) {
  hwy::ChosenTarget chosen;
  chosen.Update(set.target);
  return chosen.GetIndex();
}

}  // namespace pullback::internal
