// The primitives on expressions, in the few statements that every reader of code has. As in the
// graph's simplifier, an identity may change rounding, but never a NaN, an infinity or a tie.
#pragma once

#include <optional>
#include <span>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// Any elementwise primitive but Cast and Check. An integer divisor must have been checked.
Expr Compute(Primitive primitive, Expr a, Expr b = {}, Expr c = {});
Expr Convert(Expr x, DType dtype);
// An elementwise node, with its checks.
Expr ComputeNode(const Node& node, std::span<const Expr> operands);

// NaN unless the expression is a constant with one value in all its lanes.
double NumberOf(Expr x);
// The y of −y or of not y, or nothing.
Expr OppositeOf(Expr x);

Expr Choose(Expr condition, Expr a, Expr b);
Expr Not(Expr condition);
// Kinds of statement that are no primitive, on operands of one dtype.
Expr Combine(Op op, Expr a, Expr b, Expr c = {});

// The primitive with which a reduction combines two elements, and the element that changes nothing.
Primitive CombinerOf(Primitive reduction);
Expr IdentityOf(CodeBuilder& builder, Primitive reduction, DType dtype);
// Pairwise. A sum drops constant zeros, and so may lose the sign of a zero.
Expr Reduce(Primitive reduction, std::span<const Expr> terms);
// Σ a[i]·b[i], of at least one term.
Expr Dot(std::span<const Expr> a, std::span<const Expr> b);

// The index from the start of an axis of `count`, where a negative one counts from its end. What
// uses it comes after the check.
Expr CheckedIndex(Expr index, int64_t count, std::string failure);

inline Expr Like(Expr x, double value) { return x.builder->Number(x.dtype(), value); }
inline Expr MulAdd(Expr a, Expr b, Expr c) { return Combine(Op::kMulAdd, a, b, c); }
inline Expr operator+(Expr a, Expr b) { return Compute(Primitive::kAdd, a, b); }
inline Expr operator-(Expr a, Expr b) { return Compute(Primitive::kSub, a, b); }
inline Expr operator*(Expr a, Expr b) { return Compute(Primitive::kMul, a, b); }
inline Expr operator/(Expr a, Expr b) { return Compute(Primitive::kDiv, a, b); }
inline Expr operator<(Expr a, Expr b) { return Compute(Primitive::kLess, a, b); }
inline Expr operator&(Expr a, Expr b) { return Combine(Op::kAnd, a, b); }
inline Expr operator|(Expr a, Expr b) { return Combine(Op::kOr, a, b); }
inline Expr operator^(Expr a, Expr b) { return Combine(Op::kXor, a, b); }
inline Expr operator-(Expr a) { return Compute(Primitive::kNeg, a); }
inline Expr operator+(Expr a, double b) { return a + Like(a, b); }
inline Expr operator-(Expr a, double b) { return a - Like(a, b); }
inline Expr operator*(Expr a, double b) { return a * Like(a, b); }
inline Expr operator<(Expr a, double b) { return a < Like(a, b); }
inline Expr operator>(Expr a, double b) { return Like(a, b) < a; }
inline Expr Equals(Expr a, double b) { return Compute(Primitive::kEqual, a, Like(a, b)); }

}  // namespace pullback::internal::codegen
