// Kernels that add rows into places where other rows may land too.
#include <algorithm>

#include "graph/visit_dtype.h"
#include "kernels/indexing.h"
#include "kernels/scalar_math.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scatter.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE void AddRow(const T* from, int64_t step, T* to, int64_t size) {
  if constexpr (std::floating_point<T>) {
    if (step == 1 && size > 2) {
      const Tag<T> d;
      int64_t k = 0;
      for (; k + kLanes<T> <= size; k += kLanes<T>)
        hn::StoreU(hn::Add(hn::LoadU(d, to + k), hn::LoadU(d, from + k)), d, to + k);
      const int64_t rest = size - k;
      if (rest > 0)
        StoreFirst(hn::Add(LoadFirst(d, to + k, rest), LoadFirst(d, from + k, rest)), d, to + k,
                   rest);
      return;
    }
  }
  for (int64_t k = 0; k < size; ++k) to[k] = ScalarApply<Primitive::kAdd>(to[k], from[k * step]);
}

template <typename T>
bool ScatterAdd(const KernelCall& call) {
  const int64_t width = call.extent[2];
  if (!call.accumulate)
    std::fill_n(call.Row<T>(0, 0, 0), call.extent[0] * call.layout->parameters[0] * width, 0);
  return ForEachIndex(call, [&](int64_t i, int64_t j, int64_t offset) HWY_ATTR {
    AddRow(call.Row<T>(1, i, j), call.stride(1, 2), call.Row<T>(0, i, 0) + offset, width);
  });
}

template <typename T>
bool OverlapAdd(const KernelCall& call) {
  const auto [windows, size, step, dilation, length] = call.layout->parameters;
  const int64_t width = call.extent[2];
  // Without dilation a window is one run of memory.
  const int64_t run = dilation == 1 ? size : 1;
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    const T* from = call.Row<T>(1, i, 0);
    T* to = call.Row<T>(0, i, 0);
    std::fill_n(to, length * width, 0);
    for (int64_t window = 0; window < windows; ++window) {
      for (int64_t tap = 0; tap < size; tap += run, from += run * width) {
        AddRow(from, 1, to + (window * step + tap * dilation) * width, run * width);
      }
    }
  }
  return true;
}

Kernel Find(DType dtype, bool windows) {
  return VisitArithmetic(
      dtype, [windows]<typename T>() -> Kernel { return windows ? OverlapAdd<T> : ScatterAdd<T>; });
}

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

Kernel FindScatterAdd(const InstructionSet& set, DType dtype) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](dtype, false);
}

Kernel FindOverlapAdd(const InstructionSet& set, DType dtype) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](dtype, true);
}

}  // namespace pullback::internal
#endif
