// Highway compiles this header once for each target, hence its guard.
#if defined(PULLBACK_KERNELS_ALL_FINITE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_ALL_FINITE_INL_H_
#undef PULLBACK_KERNELS_ALL_FINITE_INL_H_
#else
#define PULLBACK_KERNELS_ALL_FINITE_INL_H_
#endif

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {

// Of a matrix whose rows are `stride` apart.
HWY_INLINE bool AllFinite(const float* data, int64_t rows, int64_t stride, int64_t columns) {
  const Tag<float> d;
  Vec<float> flags = hn::Zero(d);
  const auto note = [&](Vec<float> x) HWY_ATTR { flags = hn::Or(flags, hn::Sub(x, x)); };
  for (int64_t row = 0; row < rows; ++row, data += stride) {
    int64_t k = 0;
    for (; k + kLanes<float> <= columns; k += kLanes<float>) note(hn::LoadU(d, data + k));
    if (k < columns) note(LoadFirst(d, data + k, columns - k));
  }
  return hn::AllFalse(d, hn::IsNaN(flags));
}

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
