#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "base/real_dim.h"
#include "graph/builder.h"

namespace pullback::internal {

// An array that is known before any run: its numbers, or else expressions of named dimensions.
struct StaticValue {
  // Throws Error unless the elements are whole.
  Shape ToDims() const;
  std::vector<RealDim> ToReals() const;

  std::optional<Tensor> numbers;
  Shape dims;                  // Of integers and bools.
  std::vector<RealDim> reals;  // Of floats.
};

// 1 under the bindings that make them equal, and 0 under the others.
Dim AreEqual(const Dim& a, const Dim& b);

// ONNX computes shapes as tensors. This works such tensors out from the nodes that compute them.
class StaticValues {
 public:
  // The value of an input or parameter, or nothing if it is not to be relied on.
  using LeafReader = absl::FunctionRef<std::optional<Tensor>(const Node&)>;

  explicit StaticValues(std::shared_ptr<const OpRegistry> ops)
      : primitives_(State(), std::move(ops)) {
    primitives_.context.inline_composites = true;
  }

  // Null if the value depends on data, or is too large to be part of a shape.
  const StaticValue* Of(Value value, LeafReader read_leaf);

 private:
  // Adds the node to the primitives, and evaluates those. False if it is not static.
  bool Mirror(Builder& builder, int index, LeafReader read_leaf);
  Value ModOfDims(Value x, Value y);
  std::optional<StaticValue> Evaluate(const Node& node) const;

  Builder primitives_;
  std::deque<std::optional<StaticValue>> values_;  // For each of the primitives.
  absl::flat_hash_map<int, Values> mirrors_;       // By node of the imported graph.
};

}  // namespace pullback::internal
