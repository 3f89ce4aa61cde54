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

// The operand without its repeats, but for those along the first `written` axes and maybe the last.
View Compact(View operand, size_t written, bool with_last = false) {
  for (size_t axis = written; axis + (with_last ? 1 : 0) < operand.shape.size(); ++axis) {
    if (operand.strides[axis] == 0) operand.shape[axis] = 1;
  }
  return operand;
}

bool IsWorthCopying(const View& compact, const View& operand) {
  constexpr int64_t kLeastOperandOverCopy = 8;
  return operand.size() >=
         std::max(kFewestIterationsToShare, kLeastOperandOverCopy * compact.size());
}

View CopyOf(LoopBuilder& builder, const View& compact, const View& operand) {
  const View copy = builder.Dense(compact);
  return {BroadcastMap(copy, operand.shape), copy.buffer};
}

// An operand that repeats along a short last axis leaves loops that fill no vector. Written out, it
// lets that axis merge with the one before.
View WithLongRows(LoopBuilder& builder, const View& operand) {
  constexpr int64_t kShortestRow = 32;
  const size_t rank = operand.shape.size();
  if (rank < 3 || operand.shape.back() >= kShortestRow || operand.shape.back() == 1 ||
      operand.strides.back() != 0 || operand.strides[rank - 2] == 0 ||
      operand.shape[rank - 2] == 1) {
    return operand;
  }
  const View compact = Compact(operand, 0, true);
  return IsWorthCopying(compact, operand) ? CopyOf(builder, compact, operand) : operand;
}

// Where only small operands keep a loop over a few examples from merging with the next, they are
// written out for each part of each example.
Operation WithEnoughRows(LoopBuilder& builder, Operation map) {
  if (map.loops.size() < 3) return map;
  const int64_t parts = PartsOfFewExamples(map.loops[0], map.loops[1], ElementCount(map.loops));
  if (parts == 1) return map;
  Extents shape = map.loops;
  shape[1] /= parts;
  shape.insert(shape.begin() + 1, parts);
  const auto merges = [&](const View& view) { return view.strides[0] == parts * view.strides[1]; };
  absl::InlinedVector<View, kKernelArrays> arrays;
  for (const Access& access : map.arrays) {
    View& view = arrays.emplace_back(View{{access.offset, shape, access.strides}, access.buffer});
    view.strides.insert(view.strides.begin() + 1, shape[2] * access.strides[1]);
    if (!merges(view) && !IsWorthCopying(Compact(view, 2), view)) return map;
  }
  for (View& view : arrays) {
    if (!merges(view)) view = CopyOf(builder, Compact(view, 2), view);
  }
  return LoopsOver(arrays);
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
    spread = WithLongRows(builder, spread);
    if (vectorized && result.size() > 1 && (is_cast || spread.strides[inner_axis] != 0)) {
      spread = builder.WithUnitStride(spread, inner_axis);
    }
    arrays.push_back(std::move(spread));
  }

  Operation operation = WithEnoughRows(builder, LoopsOver(arrays));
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
