#pragma once

#include <cstdint>

namespace pullback::internal {

// The ops that a back end must know. Every other op expands into these.
enum class Primitive : uint8_t {
  kNone,

  // Leaves.
  kInput,
  kParameter,
  kVariable,
  kArgument,  // Of a subgraph.
  kConstant,
  kRandomKey,   // Differs for each step and for each iteration of the loops around it.
  kDimValue,    // A constant once dimensions are bound.
  kIsTraining,  // Likewise.

  // Elementwise, with broadcasting.
  kNeg,
  kAbs,
  kFloor,
  kCeil,
  kTrunc,
  kRoundEven,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kSigmoid,
  kErf,
  kErfc,
  kLgamma,
  kAdd,
  kSub,
  kMul,
  kMulOrZero,
  kDiv,
  kRem,
  kPow,
  kAtan2,
  kPolygamma,
  kMaximum,
  kMinimum,
  kFoldKey,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,
  kWhere,
  kCheck,
  kCast,

  // Views: another way to index the same elements.
  kReshape,
  kTranspose,
  kBroadcast,
  kNarrow,
  kWindows,

  kSum,
  kProd,
  kMax,
  kMin,

  kIota,
  kUniformDraws,
  kConcat,
  kOverlapAdd,
  kBatchMatMul,
  kGatherRows,
  kScatterAddRows,

  kScan,
  kCond,
  kWhile,
  kHostKernel,  // The op's definition brings its own kernel.
};

constexpr bool IsLeaf(Primitive p) { return p >= Primitive::kInput && p <= Primitive::kIsTraining; }
constexpr bool IsElementwise(Primitive p) { return p >= Primitive::kNeg && p <= Primitive::kCast; }
constexpr bool IsComparison(Primitive p) {
  return p >= Primitive::kLess && p <= Primitive::kNotEqual;
}
constexpr bool IsView(Primitive p) { return p >= Primitive::kReshape && p <= Primitive::kWindows; }
constexpr bool IsReduction(Primitive p) { return p >= Primitive::kSum && p <= Primitive::kMin; }
constexpr bool IsControlFlow(Primitive p) {
  return p >= Primitive::kScan && p <= Primitive::kWhile;
}
constexpr bool IsStateful(Primitive p) {
  return p == Primitive::kParameter || p == Primitive::kVariable;
}

// The operand count of an elementwise primitive.
constexpr int ArityOf(Primitive p) {
  if (p == Primitive::kWhere) return 3;
  return p < Primitive::kAdd || p == Primitive::kCast ? 1 : 2;
}

}  // namespace pullback::internal
