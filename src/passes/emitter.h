#pragma once

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "graph/builder.h"

namespace pullback::internal {

// Adds primitives in their simplest form, and each of them once.
class Emitter {
 public:
  explicit Emitter(Builder& builder) : builder_(builder) {}

  Values Emit(const OpDef& op, const Values& operands, const Attributes& attributes);
  Value Emit(std::string_view op, const Values& operands, const Attributes& attributes = {});
  Value Constant(Tensor tensor);
  Value Scalar(double value, DType dtype) { return Constant(Tensor::Scalar(value).Cast(dtype)); }

 private:
  Values FoldIfConstant(Values results);

  Builder& builder_;
  // What each added node became, by the hash of its op, operands and attributes.
  struct Added {
    int node;
    absl::InlinedVector<Value, 1> results;
  };
  absl::flat_hash_map<size_t, absl::InlinedVector<Added, 1>> added_;
};

// Like ==, but small constants compare by their contents.
bool SameAttributes(const OpDef& op, const Attributes& a, const Attributes& b);

// Null unless the value is a constant.
const Tensor* ConstantOf(Value value);

}  // namespace pullback::internal
