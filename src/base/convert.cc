#include "base/convert.h"

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/visit_dtype.h"

namespace pullback::internal {
namespace {

template <typename T>
concept HalfWidthFloat = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <HalfWidthFloat T>
using EigenType = std::conditional_t<std::same_as<T, Float16>, Eigen::half, Eigen::bfloat16>;

// Drops the lowest bits, and sets the next if any of them was set. A later rounding of two more
// bits then gives what it would have given at once.
template <typename Bits>
Bits RoundToOdd(Bits bits, int dropped) {
  const Bits last = Bits{1} << dropped;
  return (bits & -last) | ((bits & (last - 1)) != 0 ? last : 0);
}

// A float that rounds to 16 bits as x does. It keeps 13 bits, so it is exact also among the
// subnormals that bfloat16 has.
template <typename From>
float BeforeHalving(From x) {
  if constexpr (std::same_as<From, double>) {
    return static_cast<float>(std::bit_cast<double>(RoundToOdd(std::bit_cast<uint64_t>(x), 40)));
  } else if constexpr (std::same_as<From, int64_t> || std::same_as<From, int32_t>) {
    const bool fits_a_double = std::abs(static_cast<double>(x)) < 0x1p53;
    return BeforeHalving(static_cast<double>(fits_a_double ? x : RoundToOdd<int64_t>(x, 11)));
  } else {
    return static_cast<float>(x);
  }
}

template <typename To, typename From>
To Convert(From x) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::same_as<To, From>) {
    return x;
  } else if constexpr (HalfWidthFloat<From>) {
    return Convert<To>(static_cast<float>(Eigen::numext::bit_cast<EigenType<From>>(x.bits)));
  } else if constexpr (HalfWidthFloat<To>) {
    return {Eigen::numext::bit_cast<uint16_t>(EigenType<To>(BeforeHalving(x)))};
  } else if constexpr (std::floating_point<To> || std::same_as<To, bool>) {
    return static_cast<To>(x);
  } else if constexpr (std::floating_point<From>) {
    if (std::isnan(x)) return 0;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    return x <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(x);
  } else {
    return static_cast<To>(std::clamp<int64_t>(x, Limits::min(), Limits::max()));
  }
}

template <typename To, typename From>
void ConvertAll(const void* from, void* to, int64_t count) {
  std::transform(static_cast<const From*>(from), static_cast<const From*>(from) + count,
                 static_cast<To*>(to), [](From x) { return Convert<To>(x); });
}

}  // namespace

Converter FindConverter(DType from, DType to) {
  return VisitDType(from, [to]<typename From>() {
    return VisitDType(to, []<typename To>() -> Converter { return ConvertAll<To, From>; });
  });
}

}  // namespace pullback::internal
