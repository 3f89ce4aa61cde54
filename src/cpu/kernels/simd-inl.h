// Loads, stores and arithmetic that every vector kernel shares. Highway compiles this header once
// for each target, hence its guard.
#if defined(PULLBACK_KERNELS_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_SIMD_INL_H_
#undef PULLBACK_KERNELS_SIMD_INL_H_
#else
#define PULLBACK_KERNELS_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>

#include "graph/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vec = hn::Vec<Tag<T>>;
template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// Whether a masked access is one instruction that cannot fault.
template <typename T>
inline constexpr bool kHasMaskedAccess =
    HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4);

// The first `count` lanes, and zeros after them. Nothing past those is read.
template <typename D, typename T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> LoadFirst(D d, const T* from, int64_t count) {
  if constexpr (kHasMaskedAccess<T>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else {
    std::array<T, hn::MaxLanes(D())> lanes{};
    std::memcpy(lanes.data(), from, count * sizeof(T));
    return hn::LoadU(d, lanes.data());
  }
}

template <typename D, typename T = hn::TFromD<D>>
HWY_INLINE void StoreFirst(hn::Vec<D> v, D d, T* to, int64_t count) {
  if constexpr (kHasMaskedAccess<T>) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, to);
  } else {
    std::array<T, hn::MaxLanes(D())> lanes;
    hn::StoreU(v, d, lanes.data());
    std::memcpy(to, lanes.data(), count * sizeof(T));
  }
}

// A whole vector if kWhole, so that a loop's body and its tail are written once.
template <bool kWhole, typename D, typename T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> LoadLanes(D d, const T* from, int64_t count) {
  if constexpr (kWhole) {
    return hn::LoadU(d, from);
  } else {
    return LoadFirst(d, from, count);
  }
}

template <bool kWhole, typename D, typename T = hn::TFromD<D>>
HWY_INLINE void StoreLanes(hn::Vec<D> v, D d, T* to, int64_t count) {
  if constexpr (kWhole) {
    hn::StoreU(v, d, to);
  } else {
    StoreFirst(v, d, to, count);
  }
}

// The primitives that reductions combine with.
template <Primitive kOp, typename V>
HWY_INLINE V Combine(V x, V y) {
  using enum Primitive;
  constexpr bool kFloat = std::floating_point<hn::TFromV<V>>;
  if constexpr (kOp == kAdd) {
    return hn::Add(x, y);
  } else if constexpr (kOp == kMul) {
    return hn::Mul(x, y);
  } else if constexpr (kOp == kMaximum && kFloat) {
    return hn::IfThenElse(hn::Or(hn::Gt(x, y), hn::IsNaN(x)), x, y);
  } else if constexpr (kOp == kMinimum && kFloat) {
    return hn::IfThenElse(hn::Or(hn::Lt(x, y), hn::IsNaN(x)), x, y);
  } else if constexpr (kOp == kMaximum) {
    return hn::Max(x, y);
  } else {
    return hn::Min(x, y);
  }
}

// Combines the lanes of a vector, by halves.
template <Primitive kOp, typename D>
HWY_INLINE hn::TFromD<D> CombineLanes(D /*d*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<D> half;
    return CombineLanes<kOp>(half, Combine<kOp>(LowerHalf(half, v), UpperHalf(half, v)));
  }
}

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
