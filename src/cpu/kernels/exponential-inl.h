// exp and the functions made from it. They dominate networks and simulations, and inline they run
// faster than a call into SLEEF.
#if defined(PULLBACK_KERNELS_EXPONENTIAL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_EXPONENTIAL_INL_H_
#undef PULLBACK_KERNELS_EXPONENTIAL_INL_H_
#else
#define PULLBACK_KERNELS_EXPONENTIAL_INL_H_
#endif

#include <numbers>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {

template <typename T>
struct Exponential {
  using V = Vec<T>;

  static HWY_INLINE V Exp(V x) {
    const Reduced reduced = Reduce(Clamp(x, -kOutOfRange, kOutOfRange));
    const V near_one = hn::Add(reduced.expm1, Splat(1));
#if HWY_TARGET == HWY_AVX3
    if constexpr (kWide) {
      return V{_mm512_scalef_pd(near_one.raw, reduced.whole.raw)};
    } else {
      return V{_mm512_scalef_ps(near_one.raw, reduced.whole.raw)};
    }
#else
    // In two halves, because the power alone may overflow or be subnormal when the result is not.
    const V half = RoundProduct(reduced.whole, 0.5);
    return hn::Mul(hn::Mul(near_one, PowerOfTwo(half)), PowerOfTwo(hn::Sub(reduced.whole, half)));
#endif
  }

  static HWY_INLINE V Expm1(V x) {
    const auto large = hn::Gt(x, Splat(kOneIsLost));
    const V moderate = hn::CopySign(ModerateExpm1(Clamp(x, -kOneIsLost, kOneIsLost)), x);
    return hn::AllFalse(Tag<T>(), large) ? moderate : hn::IfThenElse(large, Exp(x), moderate);
  }

  static HWY_INLINE V Tanh(V x) {
    const V grown = ModerateExpm1(AtMost(hn::Abs(hn::Add(x, x)), kOneIsLost));
    return hn::CopySign(hn::Div(grown, hn::Add(grown, Splat(2))), x);
  }

  static HWY_INLINE V Sigmoid(V x) {
    const V small = Exp(hn::Neg(hn::Abs(x)));
    return hn::Div(hn::IfThenElse(hn::Lt(x, Splat(0)), small, Splat(1)), hn::Add(small, Splat(1)));
  }

 private:
  static constexpr bool kWide = sizeof(T) == 8;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr double kOutOfRange = kWide ? 750 : 105;  // exp is 0 or ∞ beyond.
  static constexpr double kOneIsLost = 40;                  // eˣ − 1 rounds to eˣ or −1 beyond.
  // Adding this leaves the nearest integer in the lowest bits.
  static constexpr double kRounder = 1.5 * static_cast<double>(int64_t{1} << kFractionBits);
  // The Taylor remainder at ±ln(2)/2 is below a fifth of an ULP.
  static constexpr int kDegree = kWide ? 13 : 7;

  // x = whole·ln 2 + rest, and expm1 is that of the rest.
  struct Reduced {
    V whole;
    V expm1;
  };

  static HWY_INLINE V Splat(double value) { return hn::Set(Tag<T>(), static_cast<T>(value)); }

  // x86's min and max give their second operand if either is NaN.
  static HWY_INLINE V AtMost(V x, double high) {
    return HWY_ARCH_X86 ? hn::Min(Splat(high), x)
                        : hn::IfThenElse(hn::Gt(x, Splat(high)), Splat(high), x);
  }
  static HWY_INLINE V Clamp(V x, double low, double high) {
    return AtMost(HWY_ARCH_X86 ? hn::Max(Splat(low), x)
                               : hn::IfThenElse(hn::Lt(x, Splat(low)), Splat(low), x),
                  high);
  }

  static HWY_INLINE V RoundProduct(V x, double factor) {
    return hn::Sub(hn::MulAdd(x, Splat(factor), Splat(kRounder)), Splat(kRounder));
  }

  static HWY_INLINE V PowerOfTwo(V whole) {
    const V biased = hn::Add(whole, Splat(kRounder + std::numeric_limits<T>::max_exponent - 1));
    return hn::BitCast(Tag<T>(), hn::ShiftLeft<kFractionBits>(
                                     hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), biased)));
  }

  // Σ xᵏ⁻ⁿ / k! for k from n to the degree.
  template <int kFrom>
  static HWY_INLINE V TaylorTail(V x, double factorial) {
    if constexpr (kFrom == kDegree) {
      return Splat(1 / factorial);
    } else {
      return hn::MulAdd(TaylorTail<kFrom + 1>(x, factorial * (kFrom + 1)), x, Splat(1 / factorial));
    }
  }

  static HWY_INLINE Reduced Reduce(V x) {
    // The high part of ln 2 is short, so its product with `whole` is exact even without FMA.
    constexpr double kHigh = kWide ? 0x1.62e42feep-1 : 0x1.62e4p-1;
    constexpr double kLow = kWide ? 0x1.a39ef35793c76p-33 : std::numbers::ln2 - kHigh;
    const V whole = RoundProduct(x, std::numbers::log2e);
    const V rest = hn::NegMulAdd(whole, Splat(kLow), hn::NegMulAdd(whole, Splat(kHigh), x));
    return {whole, hn::MulAdd(TaylorTail<2>(rest, 2), hn::Mul(rest, rest), rest)};
  }

  static HWY_INLINE V ModerateExpm1(V x) {
    const Reduced reduced = Reduce(x);
    const V scale = PowerOfTwo(reduced.whole);
    return hn::MulAdd(scale, reduced.expm1, hn::Sub(scale, Splat(1)));
  }
};

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
