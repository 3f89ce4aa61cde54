#include <algorithm>

#include "cpu/lower/lowerings.h"
#include "graph/failure.h"

namespace pullback::internal {
namespace {

double PassesOf(Primitive primitive, bool vectorized) {
  using enum Primitive;
  if (TraitsOf(primitive).costly) {
    return vectorized ? kPassesOfCostlyFunction : kPassesOfCostlyFunctionWithoutVectors;
  }
  if (!vectorized) return kPassesWithoutVectors;
  return primitive == kSqrt || primitive == kDiv ? kPassesToDivide : 1;
}

bool HasLongRows(const std::optional<View>& view) {
  if (!view) return false;
  const Operation loops = LoopsOver(std::array{Permuted(*view, MemoryOrder(*view))});
  return loops.arrays[0].strides.back() == 1 &&
         (loops.loops.size() == 1 || loops.loops.back() >= kShortestRowWrittenInPlace);
}

// A result is laid out like its first full operand, so that transposed arrays need no copy.
Extents OrderOfLoops(const Extents& shape, std::span<const View> operands, bool emits) {
  const auto full = std::ranges::find_if(operands, [&](const View& operand) {
    return operand.shape == shape &&
           std::ranges::equal(shape, operand.strides, [](int64_t size, int64_t stride) {
             return size == 1 || stride != 0;
           });
  });
  if (full != operands.end()) return MemoryOrder(*full);
  Extents order = MemoryOrder({IndexMap::Dense(shape)});
  const size_t rank = shape.size();
  // With a free choice, a few copies of many rows, such as a Jacobian's directions, go within each
  // row. Machine code then takes them together with the rows of the array that they came from.
  if (emits && rank >= 2 && shape[0] < kFewestRowsToSplit && shape[1] >= kPlentyOfRows) {
    std::swap(order[0], order[1]);
    return order;
  }
  // A last axis too short for a vector changes places with a long one.
  if (rank >= 3 && shape[rank - 1] < 8 && shape[rank - 2] >= 32) {
    std::swap(order[rank - 1], order[rank - 2]);
  }
  return order;
}

// An operand that repeats along a short axis keeps that from merging with its neighbour. Then the
// innermost loop fills no vector, or the outermost is too short to split and nothing fuses. A small
// operand is better written out along such an axis.
View WrittenOutAlongShortAxes(LoopBuilder& builder, const View& operand) {
  constexpr int64_t kShortestInnerLoop = 32;
  constexpr int64_t kLeastResultOverCopy = 8;
  const Extents& shape = operand.shape;
  const size_t rank = shape.size();
  if (rank < 3 || operand.size() < kFewestIterationsToShare) return operand;
  View compact = operand;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (operand.strides[axis] == 0) compact.shape[axis] = 1;
  }
  const int64_t own_size = compact.size();
  const auto write_out = [&](size_t axis, size_t neighbour, int64_t shortest) {
    if (shape[axis] < shortest && compact.shape[neighbour] > 1) compact.shape[axis] = shape[axis];
  };
  write_out(0, 1, kFewestRowsToSplit);
  write_out(rank - 1, rank - 2, kShortestInnerLoop);
  if (compact.size() == own_size || kLeastResultOverCopy * compact.size() > operand.size()) {
    return operand;
  }
  compact = builder.Dense(compact);
  return {BroadcastMap(compact, shape), compact.buffer};
}

}  // namespace

View LowerElementwise(LoopBuilder& builder, std::span<const View> operands) {
  const Primitive primitive = builder.node->op->primitive;
  const Type& type = builder.node->types[0];
  const Extents shape = ToExtents(type.shape);
  const bool in_place = HasLongRows(builder.destination);
  const Extents order =
      in_place ? MemoryOrder(*builder.destination) : OrderOfLoops(shape, operands, builder.emits());
  const View result =
      in_place ? Permuted(*builder.destination, order)
               : builder.Allocate(type.dtype, Permuted({IndexMap::Dense(shape)}, order).shape);
  const bool is_cast = primitive == Primitive::kCast;
  const DType dtype =
      builder.DTypeOf(primitive == Primitive::kWhere ? operands.back() : operands[0]);
  Kernel kernel = is_cast ? FindCast() : nullptr;
  if (!is_cast && result.size() > 1) {
    kernel = FindVectorElementwise(builder.set(), primitive, dtype);
  }
  const bool vectorized = kernel != nullptr;

  size_t inner_axis = result.shape.size() - 1;
  while (result.size() > 1 && result.shape[inner_axis] == 1) --inner_axis;
  absl::InlinedVector<View, kKernelArrays> arrays = {result};
  for (const View& operand : operands) {
    View spread = Permuted({BroadcastMap(operand, shape), operand.buffer}, order);
    spread = WrittenOutAlongShortAxes(builder, spread);
    if (vectorized && result.size() > 1 && (is_cast || spread.strides[inner_axis] != 0)) {
      spread = builder.WithUnitStride(spread, inner_axis);
    }
    arrays.push_back(std::move(spread));
  }

  Operation operation = LoopsOver(arrays);
  operation.kind = Operation::Kind::kMap;
  operation.computes = primitive;
  operation.kernel = vectorized ? kernel : FindScalarElementwise(primitive, dtype);
  operation.parameters = {static_cast<int64_t>(builder.DTypeOf(result)),
                          static_cast<int64_t>(dtype)};
  operation.nanoseconds =
      PassesOf(primitive, vectorized) * NanosecondsToStream(result.size(), dtype);
  operation.failure = FailureOf(*builder.node, {});
  ChooseSplit(operation, operation.loops.size());
  builder.Add(std::move(operation));
  return Unpermuted(result, order);
}

}  // namespace pullback::internal
