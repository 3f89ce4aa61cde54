#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <optional>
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

class Operand;

// Python's start:stop:step, for `x[{1, 4}]` or `x[{.start = 1, .axis = -1}]`.
struct Interval {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
  int64_t axis = 0;
  std::source_location where = std::source_location::current();
};

// A handle to an array that a graph computes. It is valid while the graph or a program of it lives.
// An elementwise op on literals alone, such as Sqrt(2.0), has no graph. It is computed at once, in
// float64, and its Value serves as a literal.
class Value {
 public:
  Value() = default;
  Value(internal::Builder* builder, internal::ValueId id) : builder_(builder), id_(id) {}
  Value(const Value&) = default;
  // Not to a temporary, so that `x[0] = y` does not compile. UpdateSlice does that.
  Value& operator=(const Value&) & = default;

  // False for a default-constructed value, a literal and the result of an op that failed. Such a
  // value reads as a float32 scalar.
  bool ok() const { return id_.node >= 0; }

  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  // A negative axis counts from the end. An axis out of range is the graph's error.
  Dim dim(int64_t axis, std::source_location where = std::source_location::current()) const;

  // Along the first axis, Select for an integer and Gather for a value of indices.
  Value operator[](Operand index) const;
  Value operator[](const Interval& interval) const;

  internal::Builder* builder() const { return id_.node < -1 ? nullptr : builder_; }
  internal::ValueId id() const { return id_; }
  static Value OfLiteral(double number, bool is_bool);

 private:
  friend class Operand;
  // In place of a node.
  static constexpr int32_t kRealLiteral = -2;
  static constexpr int32_t kBoolLiteral = -3;

  union {
    internal::Builder* builder_ = nullptr;
    double literal_;
  };
  internal::ValueId id_;
};

// What is known before a run, such as "float32[batch, 10] from model.cc:41: MatMul". The Print op
// shows the elements.
std::ostream& operator<<(std::ostream& out, Value value);

using Values = std::vector<Value>;

// An argument of an op: a value, or a scalar literal that takes the dtype of the value beside it.
// The implicit conversion records the caller's source line for error messages.
class Operand {
 public:
  using Literal = std::variant<std::monostate, double, int64_t, bool>;

  Operand(Value value = {}, std::source_location where = std::source_location::current())
      : where_(where) {
    if (value.id_.node == Value::kRealLiteral) {
      literal_ = value.literal_;
    } else if (value.id_.node == Value::kBoolLiteral) {
      literal_ = value.literal_ != 0;
    } else {
      value_ = value;
    }
  }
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
