// What a Where may be told about its likely outcome. No hope changes its meaning, but machine code
// can then leave out the choice and all that only the other outcome needs, and check instead.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

enum class Hope : uint8_t {
  kNone,
  kHolds,   // The condition is nearly always true.
  kFinite,  // It chooses 0 only in place of a value that is 0 already or not finite.
};

AttributeSpec HopeSpec();
Hope HopeOf(const Attributes& where);

Value Usually(Value condition, const Operand& usual, const Operand& otherwise);
// x where the mask holds and else 0, for an x that is 0 there unless it is not finite.
Value ClearAgain(Value x, Value mask);

}  // namespace pullback::internal
