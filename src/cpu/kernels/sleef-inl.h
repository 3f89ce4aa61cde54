// SLEEF's functions on Highway's vectors. sleef.h declares only those for the instruction sets of
// the command line, so the ones for each target are declared here.
#if defined(PULLBACK_KERNELS_SLEEF_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_KERNELS_SLEEF_INL_H_
#undef PULLBACK_KERNELS_SLEEF_INL_H_
#else
#define PULLBACK_KERNELS_SLEEF_INL_H_
#endif

#include "cpu/kernels/simd-inl.h"
#include "cpu/kernels/wide/call.h"

#undef PULLBACK_SLEEF_F32
#undef PULLBACK_SLEEF_F64
#if HWY_TARGET == HWY_AVX3
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f16_##ulp##avx512f
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d8_##ulp##avx512f
#elif HWY_TARGET == HWY_AVX2
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f8_##ulp##avx2
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d4_##ulp##avx2
#else
#define PULLBACK_SLEEF_F32(name, ulp) Sleef_##name##f4_##ulp
#define PULLBACK_SLEEF_F64(name, ulp) Sleef_##name##d2_##ulp
#endif

// Declares both precisions of a function of one or two arguments, and wraps them as Sleef<kOp>.
#undef PULLBACK_SLEEF
#define PULLBACK_SLEEF(op, name, ulp, arity)                             \
  extern "C" SleefFunction<float, arity> PULLBACK_SLEEF_F32(name, ulp);  \
  extern "C" SleefFunction<double, arity> PULLBACK_SLEEF_F64(name, ulp); \
  template <Primitive kOp, typename V, typename... More>                 \
    requires(kOp == Primitive::op)                                       \
  HWY_INLINE V Sleef(V x, More... more) {                                \
    if constexpr (sizeof(hn::TFromV<V>) == 4) {                          \
      return CallSleef(PULLBACK_SLEEF_F32(name, ulp), x, more...);       \
    } else {                                                             \
      return CallSleef(PULLBACK_SLEEF_F64(name, ulp), x, more...);       \
    }                                                                    \
  }

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {

template <typename T, int kArity, typename Raw = decltype(Vec<T>::raw)>
using SleefFunction = std::conditional_t<kArity == 1, Raw(Raw), Raw(Raw, Raw)>;

template <typename Function, typename V, typename... More>
HWY_INLINE V CallSleef(Function* function, V x, More... more) {
  if constexpr (HWY_COMPILER_CLANG != 0 && sizeof(V) > 16) {
    CallWide(function, x.raw, more.raw...);
    return x;
  } else {
    return V{function(x.raw, more.raw...)};
  }
}

// u35 promises 3.5 ULP, u15 1.5 and u10 1.
PULLBACK_SLEEF(kExp, exp, u10, 1)
PULLBACK_SLEEF(kExpm1, expm1, u10, 1)
PULLBACK_SLEEF(kTanh, tanh, u35, 1)
PULLBACK_SLEEF(kLog, log, u35, 1)
PULLBACK_SLEEF(kSin, sin, u35, 1)
PULLBACK_SLEEF(kCos, cos, u35, 1)
PULLBACK_SLEEF(kTan, tan, u35, 1)
PULLBACK_SLEEF(kAsin, asin, u35, 1)
PULLBACK_SLEEF(kAcos, acos, u35, 1)
PULLBACK_SLEEF(kAtan, atan, u35, 1)
PULLBACK_SLEEF(kSinh, sinh, u35, 1)
PULLBACK_SLEEF(kCosh, cosh, u35, 1)
PULLBACK_SLEEF(kAsinh, asinh, u10, 1)
PULLBACK_SLEEF(kAcosh, acosh, u10, 1)
PULLBACK_SLEEF(kAtanh, atanh, u10, 1)
PULLBACK_SLEEF(kErf, erf, u10, 1)
PULLBACK_SLEEF(kErfc, erfc, u15, 1)
PULLBACK_SLEEF(kAtan2, atan2, u35, 2)
PULLBACK_SLEEF(kPow, pow, u10, 2)

}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
