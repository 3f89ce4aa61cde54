// erf and erfc in float32, which GELU spends its time in. SLEEF's take ten times as long. The
// polynomials are minimax fits, each good to a quarter of an ULP.
#if defined(PULLBACK_KERNELS_ERROR_FUNCTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_ERROR_FUNCTION_INL_H_
#undef PULLBACK_KERNELS_ERROR_FUNCTION_INL_H_
#else
#define PULLBACK_KERNELS_ERROR_FUNCTION_INL_H_
#endif

#include "cpu/kernels/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {

// It needs a fused multiply-add, to find what rounding takes from a square.
struct ErrorFunction {
  using V = Vec<float>;

  static HWY_INLINE V Erf(V x) {
    const V a = MagnitudeUpTo(x, 4);
    const V near_zero =
        hn::MulAdd(Polynomial(hn::Mul(a, a), -0.000599942519F, 0.00499483524F, -0.0267677251F,
                              0.112818465F, -0.376124978F, 0.128379151F),
                   a, a);
    const V log_erfc = hn::MulSub(Polynomial(a, 0.000204383876F, -0.00314375036F, 0.0226843543F,
                                             -0.104972616F, -0.63591677F, -0.128461167F),
                                  a, a);
    const V near_one = hn::Sub(Splat(1), Exponential<float>::Exp(log_erfc));
    return hn::CopySign(hn::IfThenElse(hn::Gt(a, Splat(0.92F)), near_one, near_zero), x);
  }

  // (1 + 2a)·exp(a²)·erfc(a) stays near 1, and is smooth in (a − 2) / (a + 2).
  static HWY_INLINE V Erfc(V x) {
    const V a = MagnitudeUpTo(x, 10.25F);
    const V excess =
        Polynomial(hn::Div(hn::Sub(a, Splat(2)), hn::Add(a, Splat(2))), -0.000400576537F,
                   -0.00122992683F, 0.00131352269F, 0.00863168016F, -0.00805987511F, -0.0542043F,
                   0.164055347F, -0.16603142F, -0.0927639827F, 0.276978403F);
    const V square = hn::Mul(a, a);
    const V lost = hn::NegMulAdd(a, a, square);
    const V scaled = hn::Div(hn::Add(hn::MulAdd(excess, lost, hn::Add(excess, lost)), Splat(1)),
                             hn::MulAdd(a, Splat(2), Splat(1)));
    const V tail = hn::Mul(scaled, Exponential<float>::Exp(hn::Neg(square)));
    return hn::IfThenElse(hn::Lt(x, Splat(0)), hn::Sub(Splat(2), tail), tail);
  }

 private:
  static HWY_INLINE V Splat(float value) { return hn::Set(Tag<float>(), value); }

  // NaN stays NaN.
  static HWY_INLINE V MagnitudeUpTo(V x, float limit) {
    return hn::IfThenElse(hn::Gt(hn::Abs(x), Splat(limit)), Splat(limit), hn::Abs(x));
  }

  static HWY_INLINE V Polynomial(V x, float highest, auto... lower) {
    V sum = Splat(highest);
    ((sum = hn::MulAdd(sum, x, Splat(lower))), ...);
    return sum;
  }
};

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
