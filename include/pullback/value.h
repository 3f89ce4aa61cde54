#pragma once

#include <concepts>
#include <cstdint>
#include <source_location>
#include <variant>
#include <vector>

#include "pullback/dtype.h"
#include "pullback/shape.h"

namespace pullback {

namespace internal {
class Builder;

// One result of one node.
struct ValueId {
  int32_t node = -1;
  int32_t result = 0;

  friend bool operator==(ValueId, ValueId) = default;
  template <typename H>
  friend H AbslHashValue(H state, ValueId id) {
    return H::combine(std::move(state), id.node, id.result);
  }
};
}  // namespace internal

// A handle to an array that a graph computes. It is valid while the graph or a program of it lives.
class Value {
 public:
  Value() = default;
  Value(internal::Builder* builder, internal::ValueId id) : builder_(builder), id_(id) {}

  // False for a default-constructed value and for the result of an op that failed. Such a value
  // reads as a float32 scalar.
  bool ok() const { return id_.node >= 0; }

  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  // A negative axis counts from the end. An axis out of range is the graph's error.
  Dim dim(int64_t axis, std::source_location where = std::source_location::current()) const;

  internal::Builder* builder() const { return builder_; }
  internal::ValueId id() const { return id_; }

 private:
  internal::Builder* builder_ = nullptr;
  internal::ValueId id_;
};

using Values = std::vector<Value>;

// An argument of an op: a value, or a scalar literal that takes the dtype of the value beside it.
// The implicit conversion records the caller's source line for error messages.
class Operand {
 public:
  using Literal = std::variant<std::monostate, double, int64_t, bool>;

  Operand(Value value = {}, std::source_location where = std::source_location::current())
      : value_(value), where_(where) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T literal, std::source_location where = std::source_location::current()) : where_(where) {
    if constexpr (std::floating_point<T>) {
      literal_ = static_cast<double>(literal);
    } else if constexpr (std::same_as<T, bool>) {
      literal_ = literal;
    } else {
      literal_ = static_cast<int64_t>(literal);
    }
  }

  bool is_literal() const { return literal_.index() != 0; }
  // Whether an optional operand was left out.
  bool is_absent() const { return !is_literal() && value_.builder() == nullptr; }
  Value value() const { return value_; }
  const Literal& literal() const { return literal_; }
  std::source_location where() const { return where_; }

 private:
  Value value_;
  Literal literal_;
  std::source_location where_;
};

}  // namespace pullback
