// What each elementwise primitive does to one element.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/philox.h"
#include "graph/primitive.h"

namespace pullback::internal {

// NaN unless `order` is a whole number from 0 to 100.
double PolygammaOf(double order, double x);

template <typename T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

// Whether the primitive is defined for operands of type T.
template <Primitive kOp, typename T>
consteval bool IsDefinedFor() {
  if (!IsElementwise(kOp) || kOp == Primitive::kCast) return false;
  switch (TraitsOf(kOp).operands) {
    case PrimitiveTraits::kNumbers: return !std::same_as<T, bool>;
    case PrimitiveTraits::kFloats: return std::floating_point<T>;
    case PrimitiveTraits::kKeys: return std::same_as<T, int64_t>;
    default: return true;
  }
}

// Calls `visit.operator()<kOp>()` for an elementwise primitive.
template <typename Result, typename Visitor>
Result VisitElementwise(Primitive primitive, const Visitor& visit) {
  Result result{};
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    const auto match = [&]<Primitive kOp>() {
      if constexpr (IsElementwise(kOp)) {
        if (kOp == primitive) result = visit.template operator()<kOp>();
      }
    };
    (match.template operator()<static_cast<Primitive>(kIndex)>(), ...);
  }(std::make_integer_sequence<int, kPrimitiveCount>());
  return result;
}

// Integer arithmetic is done unsigned, where overflow wraps.
template <typename T>
constexpr auto Wrapping(T x) {
  if constexpr (Integer<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <Integer T>
T IntegerPower(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  auto power = Wrapping(T{1});
  auto square = Wrapping(base);
  for (auto bits = Wrapping(exponent); bits != 0; bits /= 2, square *= square) {
    if (bits % 2 != 0) power *= square;
  }
  return static_cast<T>(power);
}

// NOLINTBEGIN(*-cognitive-complexity): these are flat tables.
template <Primitive kOp, typename T>
T ScalarApply(T x) {
  using enum Primitive;
  if constexpr (kOp == kNeg) {
    return static_cast<T>(-Wrapping(x));
  } else if constexpr (Integer<T>) {
    return x < 0 ? ScalarApply<kNeg>(x) : x;
  } else if constexpr (kOp == kAbs) {
    return std::abs(x);
  } else if constexpr (kOp == kFloor) {
    return std::floor(x);
  } else if constexpr (kOp == kCeil) {
    return std::ceil(x);
  } else if constexpr (kOp == kTrunc) {
    return std::trunc(x);
  } else if constexpr (kOp == kRoundEven) {
    return std::rint(x);
  } else if constexpr (kOp == kSqrt) {
    return std::sqrt(x);
  } else if constexpr (kOp == kExp) {
    return std::exp(x);
  } else if constexpr (kOp == kExpm1) {
    return std::expm1(x);
  } else if constexpr (kOp == kLog) {
    return std::log(x);
  } else if constexpr (kOp == kLog1p) {
    return std::log1p(x);
  } else if constexpr (kOp == kSin) {
    return std::sin(x);
  } else if constexpr (kOp == kCos) {
    return std::cos(x);
  } else if constexpr (kOp == kTan) {
    return std::tan(x);
  } else if constexpr (kOp == kAsin) {
    return std::asin(x);
  } else if constexpr (kOp == kAcos) {
    return std::acos(x);
  } else if constexpr (kOp == kAtan) {
    return std::atan(x);
  } else if constexpr (kOp == kSinh) {
    return std::sinh(x);
  } else if constexpr (kOp == kCosh) {
    return std::cosh(x);
  } else if constexpr (kOp == kTanh) {
    return std::tanh(x);
  } else if constexpr (kOp == kAsinh) {
    return std::asinh(x);
  } else if constexpr (kOp == kAcosh) {
    return std::acosh(x);
  } else if constexpr (kOp == kAtanh) {
    return std::atanh(x);
  } else if constexpr (kOp == kErf) {
    return std::erf(x);
  } else if constexpr (kOp == kErfc) {
    return std::erfc(x);
  } else if constexpr (kOp == kSigmoid) {
    const T small = std::exp(-std::abs(x));
    return (x < 0 ? small : 1) / (1 + small);
  } else {
    static_assert(kOp == kLgamma);
    int sign = 0;  // std::lgamma would write it to a global.
    return static_cast<T>(lgammal_r(x, &sign));
  }
}

// For integers, the divisor is not 0.
template <Primitive kOp, typename T>
auto ScalarApply(T x, T y) {
  using enum Primitive;
  if constexpr (kOp == kLess) {
    return x < y;
  } else if constexpr (kOp == kLessEqual) {
    return x <= y;
  } else if constexpr (kOp == kEqual) {
    return x == y;
  } else if constexpr (kOp == kNotEqual) {
    return x != y;
  } else if constexpr (kOp == kMaximum) {
    return x > y || std::isnan(x) ? x : y;
  } else if constexpr (kOp == kMinimum) {
    return x < y || std::isnan(x) ? x : y;
  } else if constexpr (kOp == kBarrier) {
    return x;
  } else if constexpr (kOp == kAdd) {
    return static_cast<T>(Wrapping(x) + Wrapping(y));
  } else if constexpr (kOp == kSub) {
    return static_cast<T>(Wrapping(x) - Wrapping(y));
  } else if constexpr (kOp == kMul) {
    return static_cast<T>(Wrapping(x) * Wrapping(y));
  } else if constexpr (kOp == kMulOrZero) {
    return x == 0 || y == 0 ? T{0} : ScalarApply<kMul>(x, y);
  } else if constexpr (kOp == kFoldKey) {
    return static_cast<T>(FoldKey(x, y));
  }
  // The lowest integer divided by −1 would trap.
  else if constexpr (kOp == kDiv && Integer<T>) {
    return y == -1 ? ScalarApply<kNeg>(x) : x / y;
  } else if constexpr (kOp == kRem && Integer<T>) {
    return y == -1 ? T{0} : x % y;
  } else if constexpr (kOp == kPow && Integer<T>) {
    return IntegerPower(x, y);
  } else if constexpr (kOp == kDiv) {
    return x / y;
  } else if constexpr (kOp == kRem) {
    return std::fmod(x, y);
  } else if constexpr (kOp == kPow) {
    return std::pow(x, y);
  } else if constexpr (kOp == kAtan2) {
    return std::atan2(x, y);
  } else {
    static_assert(kOp == kPolygamma);
    return static_cast<T>(PolygammaOf(x, y));
  }
}

// NOLINTEND(*-cognitive-complexity)

template <Primitive kOp, typename T>
using ResultOf = std::conditional_t<IsComparison(kOp), bool, T>;

// Any elementwise primitive but a cast, on the elements that `at.operator()<Element>(operand)`
// reads. False if it refuses them.
template <Primitive kOp, typename T, typename Reader>
bool ApplyToElement(const Reader& at, ResultOf<kOp, T>& result) {
  using enum Primitive;
  const auto number = [&](size_t operand) { return at.template operator()<T>(operand); };
  if constexpr (kOp == kWhere) {
    result = number(at.template operator()<bool>(0) ? 1 : 2);
  } else if constexpr (kOp == kCheck) {
    result = number(0);
    return at.template operator()<bool>(1);
  } else if constexpr (ArityOf(kOp) == 1) {
    result = ScalarApply<kOp>(number(0));
  } else {
    if (Integer<T> && (kOp == kDiv || kOp == kRem) && number(1) == 0) return false;
    result = ScalarApply<kOp>(number(0), number(1));
  }
  return true;
}

// What a reduction of no elements gives, for the primitive that combines them.
template <Primitive kCombine, typename T>
constexpr T IdentityOf() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kCombine == Primitive::kMaximum) {
    if constexpr (Limits::has_infinity) return -Limits::infinity();
    return Limits::lowest();
  } else if constexpr (kCombine == Primitive::kMinimum) {
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  } else {
    return kCombine == Primitive::kMul ? 1 : 0;
  }
}

// Calls `visit.operator()<kCombine, T>()` for a reduction.
template <typename T, typename Visitor>
auto VisitCombiner(Primitive reduction, const Visitor& visit) {
  using enum Primitive;
  if constexpr (!std::same_as<T, bool>) {
    if (reduction == kSum) return visit.template operator()<kAdd, T>();
    if (reduction == kProd) return visit.template operator()<kMul, T>();
  }
  if (reduction == kMax) return visit.template operator()<kMaximum, T>();
  return visit.template operator()<kMinimum, T>();
}

}  // namespace pullback::internal
