#pragma once

#include <array>
#include <cstddef>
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
  kBarrier,  // Its first operand, but not before the second has been computed.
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
inline constexpr int kPrimitiveCount = static_cast<int>(Primitive::kHostKernel) + 1;

struct PrimitiveTraits {
  enum Kind : uint8_t {
    kOther,
    kLeaf,
    kStateful,  // A leaf that reads the state.
    kElementwise,
    kComparison,  // Elementwise, and gives bools.
    kView,
    kReduction,
    kControlFlow,
  };
  enum Operands : uint8_t { kAnything, kNumbers, kFloats, kKeys };

  Kind kind = kOther;
  // The rest is for elementwise primitives.
  int arity = 0;
  Operands operands = kAnything;
  bool costly = false;  // Takes tens of instructions.
};

constexpr PrimitiveTraits Describe(Primitive primitive) {
  using enum Primitive;
  using T = PrimitiveTraits;
  switch (primitive) {
      // clang-format off
    case kInput: case kArgument: case kConstant: case kRandomKey: case kDimValue: case kIsTraining:
      return {T::kLeaf};
    case kParameter: case kVariable:
      return {T::kStateful};

    case kNeg: case kAbs:
      return {T::kElementwise, 1, T::kNumbers};
    case kFloor: case kCeil: case kTrunc: case kRoundEven: case kSqrt:
      return {T::kElementwise, 1, T::kFloats};
    case kExp: case kExpm1: case kLog: case kLog1p: case kSin: case kCos: case kTan: case kAsin:
    case kAcos: case kAtan: case kSinh: case kCosh: case kTanh: case kAsinh: case kAcosh:
    case kAtanh: case kSigmoid: case kErf: case kErfc: case kLgamma:
      return {T::kElementwise, 1, T::kFloats, true};
    case kAdd: case kSub: case kMul: case kMulOrZero: case kDiv:
      return {T::kElementwise, 2, T::kNumbers};
    case kRem: case kPow:
      return {T::kElementwise, 2, T::kNumbers, true};
    case kAtan2: case kPolygamma:
      return {T::kElementwise, 2, T::kFloats, true};
    case kMaximum: case kMinimum: case kCheck: case kBarrier:
      return {T::kElementwise, 2};
    case kFoldKey:
      return {T::kElementwise, 2, T::kKeys};
    case kLess: case kLessEqual: case kEqual: case kNotEqual:
      return {T::kComparison, 2};
    case kWhere:
      return {T::kElementwise, 3};
    case kCast:
      return {T::kElementwise, 1};

    case kReshape: case kTranspose: case kBroadcast: case kNarrow: case kWindows:
      return {T::kView};
    case kSum: case kProd: case kMax: case kMin:
      return {T::kReduction};
    case kScan: case kCond: case kWhile:
      return {T::kControlFlow};
    case kNone: case kIota: case kUniformDraws: case kConcat: case kOverlapAdd: case kBatchMatMul:
    case kGatherRows: case kScatterAddRows: case kHostKernel:
      break;
      // clang-format on
  }
  return {};
}

inline constexpr auto kPrimitiveTraits = [] {
  std::array<PrimitiveTraits, kPrimitiveCount> table;
  for (int i = 0; i < kPrimitiveCount; ++i) table[i] = Describe(static_cast<Primitive>(i));
  return table;
}();

constexpr const PrimitiveTraits& TraitsOf(Primitive p) {
  return kPrimitiveTraits[static_cast<size_t>(p)];
}
constexpr bool IsStateful(Primitive p) { return TraitsOf(p).kind == PrimitiveTraits::kStateful; }
constexpr bool IsLeaf(Primitive p) {
  return TraitsOf(p).kind == PrimitiveTraits::kLeaf || IsStateful(p);
}
constexpr bool IsComparison(Primitive p) {
  return TraitsOf(p).kind == PrimitiveTraits::kComparison;
}
constexpr bool IsElementwise(Primitive p) {
  return TraitsOf(p).kind == PrimitiveTraits::kElementwise || IsComparison(p);
}
constexpr bool IsView(Primitive p) { return TraitsOf(p).kind == PrimitiveTraits::kView; }
constexpr bool IsReduction(Primitive p) { return TraitsOf(p).kind == PrimitiveTraits::kReduction; }
constexpr bool IsControlFlow(Primitive p) {
  return TraitsOf(p).kind == PrimitiveTraits::kControlFlow;
}
constexpr int ArityOf(Primitive p) { return TraitsOf(p).arity; }

}  // namespace pullback::internal
