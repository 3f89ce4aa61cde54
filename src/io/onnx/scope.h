#pragma once

#include "absl/container/flat_hash_map.h"
#include "io/onnx/operator.h"

namespace pullback::internal {

// What a name in the model stands for.
struct OnnxItem {
  Value value;  // In the dtype that it is computed in.
  DType declared = kFloat32;
  Value levels = {};  // See OnnxNode::levels.
};

// A run fails with the message unless its sizes meet the condition.
struct SizeCheck {
  Dim condition;
  std::string message;
};

// The names of a graph or of one call of a function.
struct OnnxScope {
  OnnxScope Inner() const {
    return {.opset = opset,
            .depth = depth + 1,
            .outer = this,
            .attributes = attributes,
            .facts = facts};
  }

  int64_t opset = 0;
  int depth = 0;
  const OnnxScope* outer = nullptr;
  decltype(OnnxNode::attributes) attributes = {};  // Of the function that is being inlined.
  std::map<std::string, bool> facts = {};          // The conditions on sizes that are settled here.
  std::multimap<std::string, SizeCheck> checks = {};  // For values that are still to come.
  absl::flat_hash_map<std::string, OnnxItem> values = {};
};

}  // namespace pullback::internal
