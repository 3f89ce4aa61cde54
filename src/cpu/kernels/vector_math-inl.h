// What each elementwise primitive does to a vector. A comparison gives a mask.
#if defined(PULLBACK_KERNELS_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_VECTOR_MATH_INL_H_
#undef PULLBACK_KERNELS_VECTOR_MATH_INL_H_
#else
#define PULLBACK_KERNELS_VECTOR_MATH_INL_H_
#endif

#include "cpu/kernels/sleef-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {

template <Primitive kOp, typename T>
consteval bool HasVectorForm() {
  using enum Primitive;
  if (!IsDefinedFor<kOp, T>() || kOp == kCheck || kOp == kFoldKey) return false;
  if (std::floating_point<T>) return kOp != kRem && kOp != kLgamma && kOp != kPolygamma;
  return kOp == kAdd || kOp == kSub || TraitsOf(kOp).operands == PrimitiveTraits::kAnything;
}

// SLEEF 3.5 overflows on the way to a finite result beyond `limit`, so libm takes those lanes.
template <Primitive kOp, typename V, typename T = hn::TFromV<V>>
HWY_INLINE V SleefUpTo(double limit, V x) {
  const Tag<T> d;
  const auto beyond = hn::Gt(hn::Abs(x), hn::Set(d, static_cast<T>(limit)));
  const V within = Sleef<kOp>(x);
  if (hn::AllFalse(d, beyond)) return within;
  std::array<T, kLanes<T>> lanes;
  hn::StoreU(x, d, lanes.data());
  for (T& lane : lanes) lane = ScalarApply<kOp>(lane);
  return hn::IfThenElse(beyond, hn::LoadU(d, lanes.data()), within);
}

// ln(u) for the rounded u = 1 + x, plus the first-order effect of that rounding.
template <typename V>
HWY_INLINE V VectorLog1p(V x) {
  const V one = hn::Set(hn::DFromV<V>(), 1);
  const V sum = hn::Add(x, one);
  const V log = Sleef<Primitive::kLog>(sum);
  const V lost = hn::Div(hn::Sub(x, hn::Sub(sum, one)), sum);
  return hn::IfThenElse(hn::Eq(sum, one), x,
                        hn::Add(log, hn::IfThenElseZero(hn::IsFinite(log), lost)));
}

template <Primitive kOp, typename V, typename T = hn::TFromV<V>>
HWY_INLINE V VectorApply(V x) {
  using enum Primitive;
  constexpr bool kWide = sizeof(T) == 8;
  if constexpr (kOp == kNeg) {
    return hn::Neg(x);
  } else if constexpr (kOp == kAbs) {
    return hn::Abs(x);
  } else if constexpr (kOp == kFloor) {
    return hn::Floor(x);
  } else if constexpr (kOp == kCeil) {
    return hn::Ceil(x);
  } else if constexpr (kOp == kTrunc) {
    return hn::Trunc(x);
  } else if constexpr (kOp == kRoundEven) {
    return hn::Round(x);
  } else if constexpr (kOp == kSqrt) {
    return hn::Sqrt(x);
  } else if constexpr (kOp == kExp || kOp == kExpm1) {
    return SleefUpTo<kOp>(kWide ? 709 : 88, x);
  } else if constexpr (kOp == kSigmoid) {
    const V one = hn::Set(Tag<T>(), 1);
    const V small = Sleef<kExp>(hn::Neg(hn::Abs(x)));
    return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(Tag<T>())), small, one), hn::Add(small, one));
  } else if constexpr (kOp == kLog1p) {
    return VectorLog1p(x);
  } else if constexpr (kOp == kSinh || kOp == kCosh) {
    return SleefUpTo<kOp>(kWide ? 709 : 88, x);
  } else if constexpr (kOp == kAsinh || kOp == kAcosh) {
    return SleefUpTo<kOp>(kWide ? 1e153 : 1e18, x);
  } else {
    return Sleef<kOp>(x);
  }
}

template <Primitive kOp, typename V>
HWY_INLINE auto VectorApply(V x, V y) {
  using enum Primitive;
  constexpr bool kFloat = std::floating_point<hn::TFromV<V>>;
  const V zero = hn::Zero(hn::DFromV<V>());
  if constexpr (kOp == kSub) {
    return hn::Sub(x, y);
  } else if constexpr (kOp == kBarrier) {
    return x;
  } else if constexpr (kOp == kDiv) {
    return hn::Div(x, y);
  } else if constexpr (kOp == kMulOrZero) {
    return hn::IfThenZeroElse(hn::Or(hn::Eq(x, zero), hn::Eq(y, zero)), hn::Mul(x, y));
  } else if constexpr (kOp == kPow || kOp == kAtan2) {
    return Sleef<kOp>(x, y);
  } else if constexpr (kOp == kLess) {
    return hn::Lt(x, y);
  } else if constexpr (kOp == kLessEqual && kFloat) {
    return hn::Le(x, y);
  } else if constexpr (kOp == kLessEqual) {
    return hn::Not(hn::Gt(x, y));
  } else if constexpr (kOp == kEqual) {
    return hn::Eq(x, y);
  } else if constexpr (kOp == kNotEqual) {
    return hn::Not(hn::Eq(x, y));  // Highway's Ne is false for NaN.
  } else {
    return Combine<kOp>(x, y);
  }
}

template <Primitive kOp, typename M, typename V>
HWY_INLINE V VectorApply(M condition, V x, V y) {
  return hn::IfThenElse(condition, x, y);
}

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
