#include "base/strided.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace pullback::internal {
namespace {

// The last two axes of an array, with strides in bytes.
struct Plane {
  Plane(const TensorView& view, const Extents& index) {
    const int64_t width = SizeOf(view.dtype());
    const auto stride = [&](int64_t axis) { return axis < 0 ? 0 : view.strides()[axis] * width; };
    first = static_cast<std::byte*>(const_cast<void*>(view.data())) +
            OffsetOf(index, view.strides()) * width;
    row = stride(view.rank() - 2);
    column = stride(view.rank() - 1);
  }

  std::byte* first;
  int64_t row;
  int64_t column;
};

// In squares, so that a transposition uses the whole of each cache line that it reads.
template <size_t kWidth>
void CopyPlane(Plane from, Plane to, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 32;
  for (int64_t top = 0; top < rows; top += kSide) {
    for (int64_t left = 0; left < columns; left += kSide) {
      for (int64_t i = top; i < std::min(top + kSide, rows); ++i) {
        for (int64_t j = left; j < std::min(left + kSide, columns); ++j) {
          std::memcpy(to.first + i * to.row + j * to.column,
                      from.first + i * from.row + j * from.column, kWidth);
        }
      }
    }
  }
}

}  // namespace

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
  constexpr std::array kByWidth = {CopyPlane<1>, CopyPlane<2>, CopyPlane<4>, CopyPlane<8>};
  const auto copy = kByWidth[std::countr_zero(static_cast<uint64_t>(width))];
  Extents planes = from.shape();
  const int64_t columns = std::exchange(planes.back(), 1);
  const int64_t rows = from.rank() < 2 ? 1 : std::exchange(planes[from.rank() - 2], 1);
  Extents index(from.rank(), 0);
  do {
    copy({from, index}, {to, index}, rows, columns);
  } while (NextIndex(index, planes));
}

}  // namespace pullback::internal
