// Plain loops over strided arrays, for code that is not hot.
#pragma once

#include <cstdint>

#include "pullback/tensor.h"

namespace pullback::internal {

// Steps `index` to the next element of `shape` in row-major order. False once it wraps around.
inline bool NextIndex(Extents& index, const Extents& shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

inline int64_t OffsetOf(const Extents& index, const Extents& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

// The lowest and highest offset of a non-empty array.
struct OffsetRange {
  int64_t low = 0;
  int64_t high = 0;
};
OffsetRange RangeOf(const Extents& shape, const Extents& strides);

// Whether the elements are adjacent and in row-major order.
bool IsDense(const Extents& shape, const Extents& strides);

// The strides with which an array is read as its broadcast to `rank` axes.
Extents BroadcastStrides(const Extents& shape, const Extents& strides, size_t rank);

// The index of the element at `position` in row-major order.
Extents IndexAt(int64_t position, const Extents& shape);

// One position of the first axis. Write through it only if the tensor may be written.
MutableTensorView RowOf(const Tensor& stacked, int64_t row);

// The two have one dtype and shape, and do not overlap.
void CopyElements(const TensorView& from, const MutableTensorView& to);

}  // namespace pullback::internal
