// Rounding and conversion.
#pragma once

#include "pullback/value.h"

namespace pullback {

Value Floor(Operand x);
Value Ceil(Operand x);
Value Trunc(Operand x);
// Halves go away from zero.
Value Round(Operand x);
// Halves go to the even neighbour.
Value RoundEven(Operand x);

// Keeps x inside [low, high]. Outside it gives floor(sigmoid(x)) when the range is [0, 1], and
// otherwise floor(x·(high − low)) + low. To clamp, use Clip.
Value SetRange(Operand x, double low, double high);

// A cast to an integer truncates and saturates, and NaN becomes 0.
Value Cast(Operand x, DType dtype);

}  // namespace pullback
