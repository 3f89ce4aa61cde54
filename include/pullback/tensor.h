#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "pullback/dtype.h"

namespace pullback {

// One integer per axis: sizes, strides or an index. It is no alias, so that `<<` finds it.
struct Extents : absl::InlinedVector<int64_t, 8> {
  using InlinedVector::InlinedVector;
};

int64_t ElementCount(const Extents& shape);

// The strides of a dense row-major array.
Extents RowMajorStrides(const Extents& shape);

// For example "[32, 784]".
std::string ToString(const Extents& extents);
std::ostream& operator<<(std::ostream& out, const Extents& extents);

// A vector, array or span of elements.
template <typename R>
concept ElementRange = std::ranges::contiguous_range<R> && Element<std::ranges::range_value_t<R>>;

// A read-only array in memory that someone else owns. Strides count elements and may be zero or
// negative; without them the array is dense and row-major.
class TensorView {
 public:
  TensorView(DType dtype, const void* data, Extents shape, Extents strides)
      : data_(data), shape_(std::move(shape)), strides_(std::move(strides)), dtype_(dtype) {}
  template <Element T>
  TensorView(const T* data, Extents shape, Extents strides)
      : TensorView(kDTypeOf<T>, data, std::move(shape), std::move(strides)) {}
  template <Element T>
  TensorView(const T* data, const Extents& shape)
      : TensorView(data, shape, RowMajorStrides(shape)) {}
  // The range must hold exactly the elements of `shape`; whatever takes the view checks that.
  template <ElementRange R>
  TensorView(const R& range, const Extents& shape) : TensorView(std::ranges::data(range), shape) {
    range_size_ = std::ranges::ssize(range);
  }
  // A view of rank 1.
  template <ElementRange R>
  TensorView(const R& range)
      : TensorView(std::ranges::data(range), {std::ranges::ssize(range)}, {1}) {}

  DType dtype() const { return dtype_; }
  const void* data() const { return data_; }
  const Extents& shape() const { return shape_; }
  const Extents& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return ElementCount(shape_); }

  // An error if the shape, the strides and the memory disagree.
  absl::Status Validate() const;

 private:
  const void* data_;
  Extents shape_;
  Extents strides_;
  int64_t range_size_ = -1;
  DType dtype_;
};

// A TensorView that may be written through.
class MutableTensorView : public TensorView {
 public:
  MutableTensorView(DType dtype, void* data, Extents shape, Extents strides)
      : TensorView(dtype, data, std::move(shape), std::move(strides)) {}
  template <Element T>
    requires(!std::is_const_v<T>)
  MutableTensorView(T* data, Extents shape, Extents strides)
      : TensorView(data, std::move(shape), std::move(strides)) {}
  template <Element T>
    requires(!std::is_const_v<T>)
  MutableTensorView(T* data, const Extents& shape) : TensorView(data, shape) {}
  // A view of one scalar.
  template <Element T>
    requires(!std::is_const_v<T>)
  MutableTensorView(T* scalar) : TensorView(scalar, {}, {}) {}
  template <ElementRange R>
    requires std::ranges::output_range<R, std::ranges::range_value_t<R>> &&
             std::ranges::borrowed_range<R>
  MutableTensorView(R&& range, const Extents& shape) : TensorView(range, shape) {}
  template <ElementRange R>
    requires std::ranges::output_range<R, std::ranges::range_value_t<R>> &&
             std::ranges::borrowed_range<R>
  MutableTensorView(R&& range) : TensorView(range) {}

  void* data() const { return const_cast<void*>(TensorView::data()); }
};

// A dense row-major array that owns its memory. Copying a tensor copies its elements.
class Tensor {
 public:
  // An empty float32 tensor of shape [0].
  Tensor() = default;
  // Zeros. No size may be negative.
  Tensor(DType dtype, Extents shape);
  // A copy of `view`, or an empty tensor if the view is not valid.
  explicit Tensor(const TensorView& view);
  Tensor(const Tensor& other) : Tensor(TensorView(other)) {}
  Tensor(Tensor&& other) noexcept = default;
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) noexcept = default;
  ~Tensor() = default;

  template <Element T>
  static Tensor Scalar(T value) {
    return Tensor(TensorView(&value, {}));
  }
  template <Element T>
  static Tensor Vector(std::initializer_list<T> values) {
    return Tensor(TensorView(values));
  }

  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return ElementCount(shape_); }
  int64_t byte_size() const { return size() * SizeOf(dtype_); }
  void* data() { return data_.get(); }
  const void* data() const { return data_.get(); }

  // The elements in row-major order; empty unless T matches dtype().
  template <Element T>
  std::span<T> values() {
    return {static_cast<T*>(data()), SizeAs(kDTypeOf<T>)};
  }
  template <Element T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data()), SizeAs(kDTypeOf<T>)};
  }

  // The only element, of any dtype; NaN unless there is exactly one.
  double item() const;
  // The elements in row-major order, of any dtype.
  std::vector<double> ToDoubles() const;
  // A converted copy, by the rules of the Cast op.
  Tensor Cast(DType dtype) const;

  operator TensorView() const { return {dtype_, data(), shape_, RowMajorStrides(shape_)}; }
  operator MutableTensorView() & { return {dtype_, data(), shape_, RowMajorStrides(shape_)}; }

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };

  size_t SizeAs(DType dtype) const { return dtype == dtype_ ? static_cast<size_t>(size()) : 0; }

  std::unique_ptr<std::byte, Free> data_;
  Extents shape_ = {0};
  DType dtype_ = kFloat32;
};

// For example "float32[2, 2] [[1, 2], [3, 4]]". Long axes are abridged.
std::string ToString(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const TensorView& view);

}  // namespace pullback
