#include "codegen/fold.h"

#include <cstring>

#include "base/convert.h"
#include "base/visit_dtype.h"
#include "graph/scalar_math.h"

namespace pullback::internal::codegen {
namespace {

using Operands = std::array<uint64_t, 4>;

template <typename T>
T FromBits(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <typename T>
uint64_t ToBits(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

template <Primitive kOp, typename T>
uint64_t FoldPrimitive(const Operands& operands) {
  ResultOf<kOp, T> result = {};
  ApplyToElement<kOp, T>([&]<typename Element>(size_t i) { return FromBits<Element>(operands[i]); },
                         result);
  return ToBits(result);
}

using Folder = uint64_t (*)(const Operands&);
constexpr std::array kDTypes = {kFloat32, kFloat64, kInt32, kInt64, kBool};

// Machine code calls Fold for what it has no instruction for, so finding the function must be fast.
Folder FindFolder(Primitive primitive, DType dtype) {
  static const auto kFolders = [] {
    std::array<std::array<Folder, kDTypes.size()>, kPrimitiveCount> folders = {};
    for (int p = 0; p < kPrimitiveCount; ++p) {
      for (const DType each : kDTypes) {
        folders[p][static_cast<size_t>(each)] = VisitArithmetic(each, [p]<typename T>() {
          return VisitElementwise<Folder>(static_cast<Primitive>(p), []<Primitive kOp>() -> Folder {
            if constexpr (IsDefinedFor<kOp, T>()) return FoldPrimitive<kOp, T>;
            return nullptr;
          });
        });
      }
    }
    return folders;
  }();
  return kFolders[static_cast<size_t>(primitive)][static_cast<size_t>(dtype)];
}

template <typename T>
uint64_t FoldFloats(Op op, const Operands& operands) {
  const auto a = FromBits<T>(operands[0]);
  const auto b = FromBits<T>(operands[1]);
  if (op == Op::kMulAdd) return ToBits(std::fma(a, b, FromBits<T>(operands[2])));
  if (op == Op::kScale) return ToBits(std::isnan(b) ? b : std::ldexp(a, static_cast<int>(b)));
  return ToBits((op == Op::kAtLeast ? a > b : a < b) ? a : b);
}

}  // namespace

uint64_t Fold(const Statement& statement, DType given, const Operands& operands) {
  const auto [a, b, c, d] = operands;
  switch (statement.op) {
    case Op::kApply: {
      if (statement.primitive != Primitive::kCast) {
        return FindFolder(statement.primitive, given)(operands);
      }
      uint64_t bits = 0;
      FindConverter(given, statement.dtype)(&operands[0], &bits, 1);
      return bits;
    }
    case Op::kRedoIf: return c == 0 ? a : FindFolder(statement.primitive, given)({b, d});
    case Op::kDraw: return ToBits(UniformDraw(a, static_cast<int64_t>(b)));
    case Op::kAnd: return a & b;
    case Op::kOr: return a | b;
    case Op::kXor: return a ^ b;
    case Op::kShiftLeft:
      return SizeOf(given) == 8 ? a << statement.number : LowWord(a << statement.number);
    case Op::kShiftRight: return a >> statement.number;
    default:
      return given == kFloat32 ? FoldFloats<float>(statement.op, operands)
                               : FoldFloats<double>(statement.op, operands);
  }
}

}  // namespace pullback::internal::codegen
