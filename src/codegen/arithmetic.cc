#include "codegen/arithmetic.h"

#include <bit>
#include <cmath>

#include "base/convert.h"
#include "codegen/assumptions.h"
#include "codegen/functions.h"
#include "graph/failure.h"
#include "ops/array/reduction.h"

namespace pullback::internal::codegen {
namespace {

using enum Primitive;

bool Is(Expr x, Op op, Primitive primitive = kNone) {
  return x.lane == kAbsent && x.statement().op == op && x.statement().primitive == primitive;
}

// An operand that was a scalar constant before it met a vector is that again.
Expr OperandOf(Expr x, int i) {
  const Expr operand = x.operand(i);
  if (!operand.is_constant() || !operand.is_vector()) return operand;
  LaneBits bits = {};
  const int lanes = x.builder->dialect().lanes;
  for (int lane = 0; lane < lanes; ++lane) bits[lane] = x.builder->BitsOf(operand, lane);
  return x.builder->Bits(operand.dtype(), bits, lanes);
}

Expr Plain(Primitive primitive, Expr a, Expr b = {}) {
  const DType dtype = IsComparison(primitive) ? kBool : a.dtype();
  return a.builder->Lanewise({.op = Op::kApply, .dtype = dtype, .primitive = primitive}, a, b);
}

// One order for the operands, so that a + b and b + a are one value. A constant comes second.
void Sort(Expr& a, Expr& b) {
  if (std::tuple(a.is_constant(), a.index, a.lane) > std::tuple(b.is_constant(), b.index, b.lane)) {
    std::swap(a, b);
  }
}

Expr OnBools(Primitive primitive, Expr a, Expr b) {
  switch (primitive) {
    case kMaximum: return a | b;
    case kMinimum: return a & b;
    case kNotEqual: return a ^ b;
    case kEqual: return Not(a ^ b);
    case kLess: return Not(a) & b;
    default: return Not(a) | b;
  }
}

Expr Compare(Primitive primitive, Expr a, Expr b) {
  // A bool that was made a number, and is now asked about.
  if (b.is_constant() && Is(a, Op::kApply, kWhere) && a.operand(1).is_constant() &&
      a.operand(2).is_constant()) {
    return Choose(a.operand(0), Plain(primitive, a.operand(1), b),
                  Plain(primitive, a.operand(2), b));
  }
  if (IsFloat(a.dtype()) || primitive == kLess || primitive == kEqual) {
    return Plain(primitive, a, b);
  }
  return Not(primitive == kLessEqual ? Plain(kLess, b, a) : Plain(kEqual, a, b));
}

// Nothing unless the constant is a power of 2 above 1, for which shifts do.
Expr ByPowerOfTwo(Primitive primitive, Expr a, Expr b) {
  if (a.builder->dialect().prefers_calls || !(NumberOf(b) > 1)) return {};
  const uint64_t factor = a.builder->BitsOf(b);
  if (!std::has_single_bit(factor)) return {};
  const auto shifted = [&](Op op, Expr x) {
    return a.builder->Lanewise({.op = op, .dtype = a.dtype(), .number = std::countr_zero(factor)},
                               x);
  };
  if (primitive == kMul) return shifted(Op::kShiftLeft, a);
  if (primitive != kDiv && primitive != kRem) return {};
  const Expr size = Compute(kAbs, a);
  const Expr part = primitive == kDiv ? shifted(Op::kShiftRight, size) : size & (b - 1);
  return Choose(a < 0, -part, part);
}

Expr OnIntegers(Primitive primitive, Expr a, Expr b) {
  if (primitive == kAdd || primitive == kMul || primitive == kMulOrZero) Sort(a, b);
  if (const Expr shifted = b.ok() ? ByPowerOfTwo(primitive, a, b) : Expr(); shifted.ok()) {
    return shifted;
  }
  switch (primitive) {
    case kNeg: return Like(a, 0) - a;
    case kAbs: return Choose(a < 0, -a, a);
    case kMaximum: return Choose(a < b, b, a);
    case kMinimum: return Choose(a < b, a, b);
    case kAdd:
    case kSub: return NumberOf(b) == 0 ? a : Plain(primitive, a, b);
    case kMul:
    case kMulOrZero:
      if (NumberOf(b) == 0) return b;
      return NumberOf(b) == 1 ? a : Plain(kMul, a, b);
    default: return Plain(primitive, a, b);
  }
}

Expr FloatSum(Expr a, Expr b) {
  Sort(a, b);
  if (NumberOf(b) == 0 && std::signbit(NumberOf(b))) return a;
  if (const Expr y = OppositeOf(b); y.ok()) return Plain(kSub, a, y);
  const Expr x = OppositeOf(a);
  return x.ok() ? Plain(kSub, b, x) : Plain(kAdd, a, b);
}

Expr FloatDifference(Expr a, Expr b) {
  if (b.is_constant()) return a + -b;
  const Expr y = OppositeOf(b);
  return y.ok() ? a + y : Plain(kSub, a, b);
}

// A negation moves outward, to be absorbed by a sum, a constant or a second negation.
Expr FloatProduct(Expr a, Expr b) {
  Sort(a, b);
  if (NumberOf(b) == 1) return a;
  if (NumberOf(b) == -1) return -a;
  if (!OppositeOf(a).ok() && OppositeOf(b).ok()) std::swap(a, b);
  const Expr x = OppositeOf(a);
  if (!x.ok()) return Plain(kMul, a, b);
  return b.is_constant() ? x * -b : -(x * b);
}

Expr FloatQuotient(Expr a, Expr b) {
  if (NumberOf(b) == 1) return a;
  const Expr x = OppositeOf(a);
  return x.ok() ? -Plain(kDiv, x, b) : Plain(kDiv, a, b);
}

Expr ProductOrZero(Expr a, Expr b) {
  Sort(a, b);
  const bool finite =
      b.is_constant() && b.is_vector() && Equals(b * 0, 0) == b.builder->Bits(kBool, 1);
  if (NumberOf(b) == 0) return Like(b, 0);
  if (std::isfinite(NumberOf(b))) return a * b;
  const Expr zero = finite ? Equals(b, 0) : Equals(a, 0) | Equals(b, 0);
  return Choose(zero, Like(a, 0), a * b);
}

// NaN in either gives NaN.
Expr Extreme(Op op, Expr a, Expr b) { return Choose(Plain(kNotEqual, a, a), a, Combine(op, a, b)); }

Expr OnFloats(Primitive primitive, Expr a, Expr b) {
  if (a.builder->dialect().prefers_calls && TraitsOf(primitive).costly) {
    return Plain(primitive, a, b);
  }
  switch (primitive) {
    case kNeg: return OppositeOf(a).ok() ? OppositeOf(a) : a ^ Like(a, -0.0);
    case kAbs: return a & a.builder->Bits(a.dtype(), a.builder->BitsOf(Like(a, -0.0)) - 1);
    case kAdd: return FloatSum(a, b);
    case kSub: return FloatDifference(a, b);
    case kMul: return FloatProduct(a, b);
    case kMulOrZero: return ProductOrZero(a, b);
    case kDiv: return FloatQuotient(a, b);
    case kPow: return IsPlainExponent(b) ? WriteOut(kPow, a, b) : Plain(kPow, a, b);
    case kPolygamma: return NumberOf(a) == 0 ? WriteOut(kPolygamma, a, b) : Plain(kPolygamma, a, b);
    case kMaximum: return Extreme(Op::kAtLeast, a, b);
    case kMinimum: return Extreme(Op::kAtMost, a, b);
    default: return IsWrittenOut(primitive) ? WriteOut(primitive, a, b) : Plain(primitive, a, b);
  }
}

// For sums in which the sign of a zero means nothing.
Expr AddTerms(Expr a, Expr b) {
  if (NumberOf(a) == 0) return b;
  if (NumberOf(b) == 0) return a;
  const bool both_negated = IsFloat(a.dtype()) && OppositeOf(a).ok() && OppositeOf(b).ok();
  return both_negated ? -(OppositeOf(a) + OppositeOf(b)) : a + b;
}

// Most terms of a sparse derivative are zeros, which must vanish for the work to shrink. Their
// signs mean nothing.
Expr ComputeInDerivative(Primitive primitive, Expr a, Expr b, Expr c) {
  if (primitive == kMul && Vanishes(a, b)) return Like(a, 0);
  if (primitive == kAdd) return AddTerms(a, b);
  if (primitive == kSub && IsFloat(a.dtype()) && (NumberOf(a) == 0 || OppositeOf(a).ok())) {
    return AddTerms(a, -b);
  }
  if (primitive == kWhere && IsFloat(b.dtype()) && NumberOf(c) == 0 && OppositeOf(b).ok() &&
      std::isnan(NumberOf(a))) {
    return -Choose(a, OppositeOf(b), c);
  }
  return Compute(primitive, a, b, c);
}

}  // namespace

double NumberOf(Expr x) {
  double number = NAN;
  if (!x.is_constant() || x.is_vector()) return number;
  const uint64_t bits = x.builder->BitsOf(x);
  if (x.dtype() == kFloat64) return std::bit_cast<double>(bits);
  FindConverter(x.dtype(), kFloat64)(&bits, &number, 1);
  return number;
}

Expr OppositeOf(Expr x) {
  const bool flips = Is(x, Op::kXor) && x.operand(1).is_constant() &&
                     OperandOf(x, 1) == Like(x, x.dtype() == kBool ? 1 : -0.0);
  return flips ? x.operand(0) : Expr();
}

Expr Combine(Op op, Expr a, Expr b, Expr c) {
  if (a.dtype() == kBool) {
    Sort(a, b);
    if (NumberOf(b) == (op == Op::kAnd ? 1 : 0) || (a == b && op != Op::kXor)) return a;
    if (op != Op::kXor && !std::isnan(NumberOf(b))) return b;
    if (NumberOf(b) == 1 && OppositeOf(a).ok()) return OppositeOf(a);
  }
  return a.builder->Lanewise({.op = op, .dtype = a.dtype()}, a, b, c);
}

Expr Not(Expr condition) { return condition ^ Like(condition, 1); }

Expr Choose(Expr condition, Expr a, Expr b) {
  if (NumberOf(condition) == 1 || a == b) return a;
  if (NumberOf(condition) == 0) return b;
  if (const Expr opposite = OppositeOf(condition); opposite.ok()) return Choose(opposite, b, a);
  if (a.dtype() == kBool) return (condition & a) | (Not(condition) & b);
  if (Is(a, Op::kApply, kWhere) && a.operand(0) == condition) a = OperandOf(a, 1);
  if (Is(b, Op::kApply, kWhere) && b.operand(0) == condition) b = OperandOf(b, 2);
  return a.builder->Lanewise({.op = Op::kApply, .dtype = a.dtype(), .primitive = kWhere}, condition,
                             a, b);
}

Expr Compute(Primitive primitive, Expr a, Expr b, Expr c) {
  if (primitive == kWhere) return Choose(a, b, c);
  if (a.dtype() == kBool) return OnBools(primitive, a, b);
  if (IsComparison(primitive)) return Compare(primitive, a, b);
  return IsFloat(a.dtype()) ? OnFloats(primitive, a, b) : OnIntegers(primitive, a, b);
}

Expr Convert(Expr x, DType dtype) {
  CodeBuilder& builder = *x.builder;
  if (x.dtype() == dtype) return x;
  if (x.dtype() == kBool) return Choose(x, builder.Number(dtype, 1), builder.Number(dtype, 0));
  if (dtype == kBool) return Compute(kNotEqual, x, Like(x, 0));
  return builder.Lanewise({.op = Op::kApply, .dtype = dtype, .primitive = kCast}, x);
}

Expr ComputeNode(const Node& node, std::span<const Expr> operands) {
  const Primitive primitive = node.op->primitive;
  const Expr a = operands[0];
  const Expr b = operands.size() > 1 ? operands[1] : Expr();
  if (primitive == kCast) return Convert(a, node.types[0].dtype);
  if (primitive == kBarrier) return a;
  if (primitive == kCheck) {
    a.builder->FailIf(Not(b), FailureOf(node, {}));
    return a;
  }
  if ((primitive == kDiv || primitive == kRem) && !IsFloat(a.dtype())) {
    a.builder->FailIf(Equals(b, 0), FailureOf(node, {}));
  }
  const Expr c = operands.size() > 2 ? operands[2] : Expr();
  if (const Expr hoped = Hoped(node, a, b, c); hoped.ok()) return hoped;
  return node.origin->derivative ? ComputeInDerivative(primitive, a, b, c)
                                 : Compute(primitive, a, b, c);
}

Primitive CombinerOf(Primitive reduction) {
  switch (reduction) {
    case kProd: return kMul;
    case kMax: return kMaximum;
    case kMin: return kMinimum;
    default: return kAdd;
  }
}

Expr IdentityOf(CodeBuilder& builder, Primitive reduction, DType dtype) {
  return builder.Element(ReductionIdentity(IsReduction(reduction) ? reduction : kSum, dtype), 0);
}

Expr Reduce(Primitive reduction, std::span<const Expr> terms) {
  if (terms.size() == 1) return terms[0];
  const Expr a = Reduce(reduction, terms.first(terms.size() / 2));
  const Expr b = Reduce(reduction, terms.subspan(terms.size() / 2));
  return CombinerOf(reduction) == kAdd ? AddTerms(a, b) : Compute(CombinerOf(reduction), a, b);
}

Expr Dot(std::span<const Expr> a, std::span<const Expr> b) {
  constexpr size_t kLongestChain = 6;  // Each step waits for the one before.
  if (const size_t half = a.size() / 2; a.size() > kLongestChain) {
    const Expr first = Dot(a.first(half), b.first(half));
    return AddTerms(first, Dot(a.subspan(half), b.subspan(half)));
  }
  Expr sum = Like(a[0], 0);
  for (size_t i = 0; i < a.size(); ++i) {
    if (Vanishes(a[i], b[i])) continue;
    const bool exact = !IsFloat(sum.dtype()) || std::abs(NumberOf(a[i])) == 1 ||
                       std::abs(NumberOf(b[i])) == 1 ||
                       (a[i].is_constant() && b[i].is_constant() && NumberOf(a[i] * b[i]) == 0);
    sum = exact || NumberOf(sum) == 0 ? AddTerms(sum, a[i] * b[i]) : MulAdd(a[i], b[i], sum);
  }
  return sum;
}

Expr CheckedIndex(Expr index, int64_t count, std::string failure) {
  const Expr size = index.builder->Bits(kInt64, count);
  const Expr wrapped = Choose(index < 0, index + size, index);
  const Expr outside = (wrapped < 0) | Not(index < size);
  index.builder->FailIf(outside, std::move(failure));
  if (!index.is_constant()) return index.builder->Pin(wrapped);
  return Choose(outside, Like(index, 0), wrapped);
}

}  // namespace pullback::internal::codegen
