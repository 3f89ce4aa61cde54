// What derivative rules can tell of a value from the nodes that compute it.
#pragma once

#include <optional>

#include "graph/op_def.h"

namespace pullback::internal {

bool Is(Value value, Primitive primitive);
Value OperandOf(Value value, size_t operand = 0);

// The value whose elements this one only repeats or rearranges.
Value BehindViews(Value value);

// Whether the value is a parameter, frozen or not, in any layout and dtype.
bool IsWeights(Value value);

// The number that every element is, if a constant of one element says so.
std::optional<double> LiteralOf(Value value);

enum class Zeros : uint8_t {
  kNone,      // A constant without any.
  kConstant,  // A constant that may have some.
  kUnknown,   // Only a run can tell.
};
Zeros ZerosIn(Value value);

// Whether the zeros of a factor of the call's product select. Those of a factor that moves do not,
// nor those in an earlier derivative, which has said what it selects.
bool IsMask(const Call& call, Value factor);

// The x of x², x·x or Pow(x, 2). Empty for any other value.
Value BaseOfSquare(Value value);

// Whether the value is a sum of squares, with weights and further terms that the call holds fixed.
bool IsSumOfSquares(const Call& call, Value value);

// The slope of the root of the call's first operand. For a sum of squares it is 0 at 0, like that
// of any norm, but has no finite derivative there.
Value SlopeOfRoot(const Call& call, Value slope);

}  // namespace pullback::internal
