#include "pullback/value.h"

#include "graph/apply.h"

namespace pullback {

DType Value::dtype() const {
  return ok() ? internal::NodeOf(*this).types[id_.result].dtype : kFloat32;
}

const Shape& Value::shape() const {
  static constinit const Shape kScalar;
  return ok() ? internal::NodeOf(*this).types[id_.result].shape : kScalar;
}

Dim Value::dim(int64_t axis, std::source_location where) const {
  Dim size = 1;
  internal::Build(builder_, {"dim", where}, 0, [&](internal::Builder&) {
    size = shape()[internal::NormalizeAxis(axis, shape())];
    return Values();
  });
  return size;
}

}  // namespace pullback
