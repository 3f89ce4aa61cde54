#include "pullback/tensor.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <new>

#include "absl/strings/str_join.h"
#include "base/convert.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory.h"
#include "base/saturate.h"
#include "base/strided.h"

namespace pullback {

int64_t ElementCount(const Extents& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = internal::SaturatingMul(count, size);
  return count;
}

Extents RowMajorStrides(const Extents& shape) {
  Extents strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = internal::SaturatingMul(stride, shape[axis]);
  }
  return strides;
}

std::string ToString(const Extents& extents) { return "[" + absl::StrJoin(extents, ", ") + "]"; }

absl::Status TensorView::Validate() const {
  using internal::Require;
  return internal::CatchErrors([this] {
    const int64_t count = size();
    Require(strides_.size() == shape_.size(), "the strides ", strides_, " do not fit the shape ",
            shape_);
    Require(std::ranges::all_of(shape_, [](int64_t size) { return size >= 0; }), "the shape ",
            shape_, " has a negative size");
    Require(count <= internal::kMaxElements, "the shape ", shape_, " has too many elements");
    Require(range_size_ < 0 || range_size_ == count, "the shape ", shape_, " has ", count,
            " elements, but the data has ", range_size_);
    Require(data_ != nullptr || count == 0, "the data pointer is null");
  });
}

void Tensor::Free::operator()(std::byte* data) const { internal::FreeAligned(data); }

Tensor::Tensor(DType dtype, Extents shape) : shape_(std::move(shape)), dtype_(dtype) {
  if (size() < 0 || size() > internal::kMaxElements) throw std::bad_alloc();
  data_.reset(internal::AllocateAligned(byte_size()));
  std::memset(data(), 0, byte_size());
}

Tensor::Tensor(const TensorView& view) {
  if (!view.Validate().ok()) return;
  *this = Tensor(view.dtype(), view.shape());
  internal::CopyElements(view, *this);
}

double Tensor::item() const {
  double value = std::numeric_limits<double>::quiet_NaN();
  if (size() == 1) internal::FindConverter(dtype_, kFloat64)(data(), &value, 1);
  return value;
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(size());
  internal::FindConverter(dtype_, kFloat64)(data(), values.data(), size());
  return values;
}

Tensor Tensor::Cast(DType dtype) const {
  Tensor result(dtype, shape_);
  internal::FindConverter(dtype_, dtype)(data(), result.data(), size());
  return result;
}

}  // namespace pullback
