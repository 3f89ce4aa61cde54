#include "base/convert.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/visit_dtype.h"

namespace pullback::internal {
namespace {

template <typename T>
concept HalfWidthFloat = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <HalfWidthFloat T>
using EigenType = std::conditional_t<std::same_as<T, Float16>, Eigen::half, Eigen::bfloat16>;

template <typename To, typename From>
To Convert(From x) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::same_as<To, From>) {
    return x;
  } else if constexpr (HalfWidthFloat<From>) {
    return Convert<To>(static_cast<float>(Eigen::numext::bit_cast<EigenType<From>>(x.bits)));
  } else if constexpr (HalfWidthFloat<To>) {
    return {Eigen::numext::bit_cast<uint16_t>(EigenType<To>(static_cast<float>(x)))};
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
