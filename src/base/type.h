#pragma once

#include <algorithm>
#include <string>

#include "pullback/shape.h"
#include "pullback/tensor.h"

namespace pullback::internal {

constexpr bool IsHalfWidth(DType dtype) { return dtype == kFloat16 || dtype == kBFloat16; }

inline Shape ToShape(const Extents& extents) { return {extents.begin(), extents.end()}; }

inline bool IsKnown(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_known); }

// Every dimension must be known.
inline Extents ToExtents(const Shape& shape) {
  Extents extents;
  for (const Dim& dim : shape) extents.push_back(dim.size());
  return extents;
}

inline Shape Bind(Shape shape, const DimBindings& bindings) {
  for (Dim& dim : shape) dim = dim.Bind(bindings);
  return shape;
}

struct Type {
  DType dtype = kFloat32;
  Shape shape;

  bool Describes(const TensorView& view) const {
    return dtype == view.dtype() &&
           std::equal(shape.begin(), shape.end(), view.shape().begin(), view.shape().end());
  }
  Dim Bytes() const { return ElementCount(shape) * SizeOf(dtype); }
  // For example "float32[batch, 784]".
  std::string ToString() const { return std::string(DTypeName(dtype)) + pullback::ToString(shape); }

  bool operator==(const Type&) const = default;
};

inline Type TypeOf(const TensorView& view) { return {view.dtype(), ToShape(view.shape())}; }

}  // namespace pullback::internal
