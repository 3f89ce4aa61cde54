#include "base/strided.h"

#include <cstring>

namespace pullback::internal {

OffsetRange RangeOf(const Extents& shape, const Extents& strides) {
  OffsetRange range;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? range.low : range.high) += (shape[axis] - 1) * strides[axis];
  }
  return range;
}

bool IsDense(const Extents& shape, const Extents& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Extents BroadcastStrides(const Extents& shape, const Extents& strides, size_t rank) {
  Extents result(rank - shape.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  }
  return result;
}

Extents IndexAt(int64_t position, const Extents& shape) {
  Extents index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

MutableTensorView RowOf(const Tensor& stacked, int64_t row) {
  const Extents shape(stacked.shape().begin() + 1, stacked.shape().end());
  auto* first = static_cast<std::byte*>(const_cast<void*>(stacked.data()));
  return {stacked.dtype(), first + row * ElementCount(shape) * SizeOf(stacked.dtype()), shape,
          RowMajorStrides(shape)};
}

void CopyElements(const TensorView& from, const MutableTensorView& to) {
  if (from.size() == 0) return;
  const int64_t width = SizeOf(from.dtype());
  if (IsDense(from.shape(), from.strides()) && IsDense(to.shape(), to.strides())) {
    std::memcpy(to.data(), from.data(), from.size() * width);
    return;
  }
  Extents index(from.rank(), 0);
  do {
    std::memcpy(
        static_cast<std::byte*>(to.data()) + OffsetOf(index, to.strides()) * width,
        static_cast<const std::byte*>(from.data()) + OffsetOf(index, from.strides()) * width,
        width);
  } while (NextIndex(index, from.shape()));
}

}  // namespace pullback::internal
