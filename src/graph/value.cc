#include "pullback/value.h"

#include <ostream>

#include "base/error.h"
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
  internal::Build(builder(), {"dim", where}, 0, [&](internal::Builder&) {
    size = shape()[internal::NormalizeAxis(axis, shape())];
    return Values();
  });
  return size;
}

Value Value::OfLiteral(double number, bool is_bool) {
  Value value(nullptr, {is_bool ? kBoolLiteral : kRealLiteral});
  value.literal_ = number;
  return value;
}

std::ostream& operator<<(std::ostream& out, Value value) {
  if (const Operand operand = value; operand.is_literal()) {
    return out << internal::LiteralTensor(operand);
  }
  if (!value.ok()) return out << (value.builder() == nullptr ? "an empty value" : "a failed value");
  return out << internal::Text(internal::TypeOf(value), " from ", *internal::NodeOf(value).origin);
}

}  // namespace pullback
