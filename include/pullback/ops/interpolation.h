// Looking values up in sorted tables.
#pragma once

#include <cstdint>

#include "pullback/value.h"

namespace pullback {

struct SearchSortedOptions {
  bool right = false;  // Counts the elements that equal the value too.
};
// For each value, how many elements of `sorted` are less, as int64. NaN is largest, as in Sort. If
// `sorted` has axes before its last, `values` starts with the same ones.
Value SearchSorted(Operand sorted, Operand values, const SearchSortedOptions& options = {});

enum class Interpolation : uint8_t {
  kLinear,
  kCubic,     // The natural spline, whose second derivative is continuous and 0 at both ends.
  kMonotone,  // Cubic pieces that never overshoot, with a continuous slope: SciPy's PCHIP.
};
struct InterpolateOptions {
  Interpolation method = Interpolation::kLinear;
  // Beyond the knots, goes on along the slope at the end instead of holding the value there.
  bool extrapolate = false;
};
// The curve through values[i] at knots[i], at each element of x. There are two knots or more, and
// the run fails unless they increase. Further axes of `values` follow those of x in the result.
Value Interpolate(Operand x, Operand knots, Operand values, const InterpolateOptions& options = {});

}  // namespace pullback
