// Elementwise arithmetic. Operands have one dtype and broadcast as in NumPy. Integers wrap on
// overflow, and an integer division by 0 fails the run.
#pragma once

#include "pullback/value.h"

namespace pullback {

Value Add(Operand x, Operand y);
Value Sub(Operand x, Operand y);
// y − x.
Value ReverseSub(Operand x, Operand y);
Value Mul(Operand x, Operand y);
// x·y, but 0 where either is 0, even if the other is infinite or NaN.
Value MulOrZero(Operand x, Operand y);
// Truncates for integers, as in C++.
Value Div(Operand x, Operand y);
// y / x.
Value ReverseDiv(Operand x, Operand y);
Value FloorDiv(Operand x, Operand y);
// The remainder with the sign of x, as in C++.
Value Rem(Operand x, Operand y);
// The remainder with the sign of y, as in Python.
Value Mod(Operand x, Operand y);
Value Pow(Operand x, Operand y);
// NaN propagates, and a tie shares the gradient.
Value Maximum(Operand x, Operand y);
Value Minimum(Operand x, Operand y);
// The gradient reaches x on the bounds too.
Value Clip(Operand x, Operand low, Operand high);

Value Neg(Operand x);
Value Abs(Operand x);
// −1, 0 or 1, and NaN for NaN.
Value Sign(Operand x);
Value Square(Operand x);
Value Reciprocal(Operand x);
Value OneMinus(Operand x);

inline Value operator+(Operand x, Operand y) { return Add(x, y); }
inline Value operator-(Operand x, Operand y) { return Sub(x, y); }
inline Value operator*(Operand x, Operand y) { return Mul(x, y); }
inline Value operator/(Operand x, Operand y) { return Div(x, y); }
inline Value operator+(Value x) { return x; }
inline Value operator-(Operand x) { return Neg(x); }
inline Value& operator+=(Value& x, Operand y) { return x = Add({x, y.where()}, y); }
inline Value& operator-=(Value& x, Operand y) { return x = Sub({x, y.where()}, y); }
inline Value& operator*=(Value& x, Operand y) { return x = Mul({x, y.where()}, y); }
inline Value& operator/=(Value& x, Operand y) { return x = Div({x, y.where()}, y); }

}  // namespace pullback
