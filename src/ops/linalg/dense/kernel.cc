#include "ops/linalg/dense/kernel.h"

#include <limits>

#include "base/convert.h"

namespace pullback::internal::dense {
namespace {

using Matrices = absl::InlinedVector<Matrix, 4>;

// An item of an array. One in float32 gets room for a copy.
Matrix ItemOf(DType dtype, const Extents& shape, Space& space) {
  const int64_t rows = shape.size() > 2 ? shape[1] : 1;
  const int64_t columns = shape.size() > 1 ? shape.back() : 1;
  return {dtype == kFloat64 ? nullptr : space.Array(rows * columns), rows, columns, columns};
}

Matrices ItemsOf(std::span<const Type> types, Space& space) {
  Matrices items;
  for (const Type& type : types) items.push_back(ItemOf(type.dtype, ToExtents(type.shape), space));
  return items;
}

template <typename View>
Matrices ItemsOf(std::span<const View> views, int64_t item, Space& space) {
  Matrices items;
  for (const TensorView& view : views) {
    Matrix& matrix = items.emplace_back(ItemOf(view.dtype(), view.shape(), space));
    if (view.dtype() != kFloat64) continue;
    matrix.data = static_cast<double*>(const_cast<void*>(view.data())) + item * matrix.size();
  }
  return items;
}

Types TypesOfViews(const auto& views) {
  Types types;
  for (const TensorView& view : views) types.push_back({view.dtype(), ToShape(view.shape())});
  return types;
}

}  // namespace

int64_t Kernel::WorkingBytes(const Attributes& attributes, std::span<const Type> operands,
                             std::span<const Type> results) const {
  Space space;
  space.Array(1);  // So that the memory is never null.
  algorithm_({attributes, Machine(PortableRoutines()), space, ItemsOf(operands, space),
              ItemsOf(results, space)});
  return space.bytes();
}

void Kernel::Run(const Machine& machine, std::byte* working, const Attributes& attributes,
                 std::span<const TensorView> operands,
                 std::span<const MutableTensorView> results) const {
  for (int64_t item = 0; item < results[0].shape()[0]; ++item) {
    Space space(working);
    const Matrices given = ItemsOf(operands, item, space);
    const Matrices wanted = ItemsOf(results, item, space);
    for (size_t i = 0; i < given.size(); ++i) {
      if (operands[i].dtype() == kFloat64) continue;
      const int64_t size = given[i].size();
      FindConverter(kFloat32, kFloat64)(static_cast<const float*>(operands[i].data()) + item * size,
                                        given[i].data, size);
    }
    const bool done = algorithm_({attributes, machine, space, given, wanted});
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!done) Fill(wanted[i], std::numeric_limits<double>::quiet_NaN());
      if (results[i].dtype() == kFloat64) continue;
      const int64_t size = wanted[i].size();
      FindConverter(kFloat64, kFloat32)(wanted[i].data,
                                        static_cast<float*>(results[i].data()) + item * size, size);
    }
  }
}

void Kernel::operator()(const Attributes& attributes, std::span<const TensorView> operands,
                        std::span<const MutableTensorView> results) const {
  Tensor working(kUint8, {WorkingBytes(attributes, TypesOfViews(operands), TypesOfViews(results))});
  Run(Machine(PortableRoutines()), static_cast<std::byte*>(working.data()), attributes, operands,
      results);
}

}  // namespace pullback::internal::dense
