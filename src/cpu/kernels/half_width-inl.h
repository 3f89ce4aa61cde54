// Vectors of 16-bit floats. Highway compiles this header once for each target, hence its guard.
#if defined(PULLBACK_KERNELS_HALF_WIDTH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_HALF_WIDTH_INL_H_
#undef PULLBACK_KERNELS_HALF_WIDTH_INL_H_
#else
#define PULLBACK_KERNELS_HALF_WIDTH_INL_H_
#endif

#include "cpu/kernels/simd-inl.h"
#include "pullback/dtype.h"

// Highway has no target for AVX512-BF16, so code that may pair bfloat16 begins with this in the
// place of HWY_BEFORE_NAMESPACE. No compiler emits those instructions unasked.
#undef PULLBACK_BEFORE_PAIRS
#if HWY_TARGET == HWY_AVX3
#define PULLBACK_BEFORE_PAIRS()                     \
  HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avx512bf16") \
  static_assert(true)
#else
#define PULLBACK_BEFORE_PAIRS() HWY_BEFORE_NAMESPACE()
#endif

PULLBACK_BEFORE_PAIRS();
namespace pullback::internal::HWY_NAMESPACE {

// Whether there are 32 vector registers, and not 16.
inline constexpr bool kManyRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

// The type in which stored numbers are computed.
template <typename Stored>
using Wide = std::conditional_t<sizeof(Stored) == 2, float, Stored>;

template <typename V>
HWY_INLINE Vec<float> WidenFloat16(V bits) {
  const Tag<float> d;
  if constexpr (HWY_TARGET == HWY_SSE4 || HWY_TARGET == HWY_SCALAR) {
    // Highway's stand-in for the instruction takes infinities and NaNs for numbers.
    const Tag<int32_t> di;
    const auto wide = hn::PromoteTo(di, bits);
    const auto size = hn::And(wide, hn::Set(di, 0x7FFF));
    const auto normal = hn::Add(hn::ShiftLeft<13>(size), hn::Set(di, 112 << 23));
    const auto subnormal = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, size), hn::Set(d, 0x1p-24F)));
    const auto finite = hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x400)), subnormal, normal);
    const auto top = hn::IfThenElseZero(hn::Gt(size, hn::Set(di, 0x7BFF)), hn::Set(di, 255 << 23));
    return hn::BitCast(d, hn::Or(hn::Or(finite, top), hn::ShiftLeft<31>(hn::ShiftRight<15>(wide))));
  } else {
    using Halves = hn::Rebind<hwy::float16_t, hn::Rebind<float, hn::DFromV<V>>>;
    return hn::PromoteTo(d, hn::BitCast(Halves(), bits));
  }
}

// Like LoadLanes, and exact.
template <bool kWhole, typename Stored>
HWY_INLINE Vec<Wide<Stored>> LoadWide(const Stored* from, int64_t count) {
  if constexpr (sizeof(Stored) > 2) {
    return LoadLanes<kWhole>(Tag<Stored>(), from, count);
  } else {
    const auto bits = LoadLanes<kWhole>(hn::Rebind<uint16_t, Tag<float>>(), &from->bits, count);
    if constexpr (std::same_as<Stored, Float16>) {
      return WidenFloat16(bits);
    } else {
      return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<uint32_t>(), bits)));
    }
  }
}

// Calls `visit` with the type of a dtype that float32 is stored in.
template <typename Visit>
HWY_INLINE auto VisitStorage(DType dtype, const Visit& visit) {
  if (dtype == kBFloat16) return visit(BFloat16());
  return dtype == kFloat16 ? visit(Float16()) : visit(float());
}

inline constexpr bool kHasPairs = HWY_TARGET == HWY_AVX3;

#if HWY_TARGET == HWY_AVX3
// Each lane of these results holds two bfloat16. All the lanes of `first` and then those of
// `second`, rounded to the nearest.
HWY_INLINE Vec<float> PairNeighbours(Vec<float> first, Vec<float> second) {
  return {reinterpret_cast<__m512>(_mm512_cvtne2ps_pbh(second.raw, first.raw))};
}

// Each lane of `first` with the same lane of `second`.
HWY_INLINE Vec<float> PairLanes(Vec<float> first, Vec<float> second) {
  const Tag<uint32_t> d;
  const auto order = hn::Add(hn::Mul(hn::Iota(d, 0), hn::Set(d, 0x10001)), hn::Set(d, 16 << 16));
  return {_mm512_castsi512_ps(
      _mm512_permutexvar_epi16(order.raw, _mm512_castps_si512(PairNeighbours(first, second).raw)))};
}

HWY_INLINE Vec<float> MulAddPairs(Vec<float> x, Vec<float> y, Vec<float> sum) {
  return {_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(x.raw),
                           reinterpret_cast<__m512bh>(y.raw))};
}
#else
Vec<float> PairNeighbours(Vec<float> first, Vec<float> second);
Vec<float> PairLanes(Vec<float> first, Vec<float> second);
Vec<float> MulAddPairs(Vec<float> x, Vec<float> y, Vec<float> sum);
#endif

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
