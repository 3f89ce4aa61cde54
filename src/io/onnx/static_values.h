#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "graph/builder.h"

namespace pullback::internal {

// An array that is known before any run: its numbers, or else expressions of named dimensions.
struct StaticValue {
  // Throws Error unless the numbers are whole.
  Shape ToDims() const;

  std::optional<Tensor> numbers;
  Shape dims;
};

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
