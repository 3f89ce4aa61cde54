#include <algorithm>

#include "compiler/lowerings.h"
#include "reference/evaluate_node.h"

namespace pullback::internal {
namespace {

// Measured, in passes of an addition over the same tile.
double RelativeCost(Primitive primitive, bool vectorized) {
  using enum Primitive;
  const bool transcendental =
      (primitive > kSqrt && primitive <= kLgamma) || (primitive >= kRem && primitive <= kPolygamma);
  if (transcendental) return vectorized ? 10 : 200;
  if (!vectorized) return 16;
  return primitive == kSqrt || primitive == kDiv ? 4 : 1;
}

}  // namespace

View LowerElementwise(LoopBuilder& builder, const Formula& formula,
                      std::span<const View> operands) {
  const View result = AllocateResult(builder);
  const bool is_cast = formula.outer == Primitive::kCast;
  const DType dtype =
      builder.DTypeOf(formula.outer == Primitive::kWhere ? operands.back() : operands[0]);
  Kernel kernel = is_cast ? FindCast() : nullptr;
  if (!is_cast && result.size() > 1) kernel = FindVectorElementwise(builder.set(), formula, dtype);
  const bool vectorized = kernel != nullptr;

  size_t inner_axis = result.shape.size() - 1;
  while (result.size() > 1 && result.shape[inner_axis] == 1) --inner_axis;
  absl::InlinedVector<View, kKernelArrays> arrays = {result};
  for (const View& operand : operands) {
    View spread = {BroadcastMap(operand, result.shape), operand.buffer};
    if (vectorized && result.size() > 1 && (is_cast || spread.strides[inner_axis] != 0)) {
      spread = builder.WithUnitStride(spread, inner_axis);
    }
    arrays.push_back(std::move(spread));
  }

  Operation operation = LoopsOver(arrays);
  operation.kind = Operation::Kind::kMap;
  operation.kernel = vectorized ? kernel : FindScalarElementwise(formula.outer, dtype);
  operation.parameters = {static_cast<int64_t>(builder.DTypeOf(result)),
                          static_cast<int64_t>(dtype)};
  operation.nanoseconds =
      RelativeCost(formula.outer, vectorized) * NanosecondsToStream(result.size(), dtype);
  operation.failure = FailureOf(*builder.node, {});
  ChooseSplit(operation, operation.loops.size());
  builder.Add(std::move(operation));
  return result;
}

}  // namespace pullback::internal
