#pragma once

// The primitives that become more than one plain map. The builder's node is the one being lowered.
// No result is empty, and neither is an operand unless a comment says so.

#include "cuda/array_builder.h"

namespace pullback::internal::cuda {

View LowerReduction(ArrayBuilder& builder, const View& x);
View LowerBatchMatMul(ArrayBuilder& builder, const View& a, const View& b);
View LowerOverlapAdd(ArrayBuilder& builder, const View& windows);
View LowerRunningSum(ArrayBuilder& builder, const View& x);
// The data may be empty.
View LowerGather(ArrayBuilder& builder, const View& data, const View& indices);
View LowerScatterAdd(ArrayBuilder& builder, const View& updates, const View& indices);
// For each row of a matrix, its positions in stable sorted order.
View ArgSort(ArrayBuilder& builder, const View& keys, bool descending);

// A batch of matrices as cuBLAS takes it, in elements.
struct MatrixLayout {
  bool by_columns;
  int64_t leading;  // From one row to the next, or one column if `by_columns`.
  int64_t batch_stride;
};
std::optional<MatrixLayout> LayoutForCublas(const View& matrices);

inline Extents ResultShape(const ArrayBuilder& builder) {
  return ToExtents(builder.node->types[0].shape);
}

// [the axes before, the axis, the axes after].
inline Extents AroundAxis(const Extents& shape, int64_t axis) {
  const auto middle = shape.begin() + axis;
  return {ElementCount(Extents(shape.begin(), middle)), *middle,
          ElementCount(Extents(middle + 1, shape.end()))};
}

}  // namespace pullback::internal::cuda
