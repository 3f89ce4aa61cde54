// Comparisons, which give bool, and what is done with them. Operands broadcast as in NumPy.
#pragma once

#include "pullback/value.h"

namespace pullback {

Value Equal(Operand x, Operand y);
Value NotEqual(Operand x, Operand y);
Value Less(Operand x, Operand y);
Value LessEqual(Operand x, Operand y);
Value Greater(Operand x, Operand y);
Value GreaterEqual(Operand x, Operand y);
Value IsNan(Operand x);
Value IsInf(Operand x);
Value IsFinite(Operand x);

Value And(Operand x, Operand y);
Value Or(Operand x, Operand y);
Value Xor(Operand x, Operand y);
Value Not(Operand x);

// x where `condition` holds and y elsewhere. Two literals give float32, or int64 if both are
// integers.
Value Where(Operand condition, Operand x, Operand y);

inline Value operator==(Operand x, Operand y) { return Equal(x, y); }
inline Value operator!=(Operand x, Operand y) { return NotEqual(x, y); }
inline Value operator<(Operand x, Operand y) { return Less(x, y); }
inline Value operator<=(Operand x, Operand y) { return LessEqual(x, y); }
inline Value operator>(Operand x, Operand y) { return Greater(x, y); }
inline Value operator>=(Operand x, Operand y) { return GreaterEqual(x, y); }
inline Value operator&(Operand x, Operand y) { return And(x, y); }
inline Value operator|(Operand x, Operand y) { return Or(x, y); }
// Elementwise, like & and |: both sides are computed.
inline Value operator&&(Operand x, Operand y) { return And(x, y); }
inline Value operator||(Operand x, Operand y) { return Or(x, y); }
inline Value operator!(Operand x) { return Not(x); }

}  // namespace pullback
