#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace pullback {

// Arithmetic runs in the first five. The others can be stored, moved and cast.
enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kInt32,
  kInt64,
  kBool,
  kFloat16,
  kBFloat16,
  kInt8,
  kUint8,
};
using enum DType;

// The bits of an IEEE 754 half-precision number.
struct Float16 {
  uint16_t bits;
};

// The upper half of the bits of a float.
struct BFloat16 {
  uint16_t bits;
};

// The NumPy spelling, such as "float32".
std::string_view DTypeName(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

// Bytes per element.
int64_t SizeOf(DType dtype);

constexpr bool IsFloat(DType dtype) {
  return dtype == kFloat32 || dtype == kFloat64 || dtype == kFloat16 || dtype == kBFloat16;
}

constexpr bool IsInteger(DType dtype) { return !IsFloat(dtype) && dtype != kBool; }

namespace internal {
template <typename T, typename... Candidates>
consteval int IndexAmong() {
  int index = 0;
  return ((std::same_as<T, Candidates> || (++index, false)) || ...) ? index : -1;
}

template <typename T>
inline constexpr int kDTypeIndex = IndexAmong<std::remove_const_t<T>, float, double, int32_t,
                                              int64_t, bool, Float16, BFloat16, int8_t, uint8_t>();
}  // namespace internal

// A C++ type that a tensor can hold.
template <typename T>
concept Element = internal::kDTypeIndex<T> >= 0;

template <Element T>
inline constexpr DType kDTypeOf = static_cast<DType>(internal::kDTypeIndex<T>);

}  // namespace pullback
