// A graph's ranks are fixed, and yet a model may choose one by a size, as `squeeze` does. So both
// cases are imported on trial, node by node. If their ranks meet again, the nodes up to there
// become a Cond, of which the compiler keeps one branch when the sizes are bound. Otherwise one
// case is assumed, and checked in each run.
#pragma once

#include "io/onnx/node_order.h"
#include "io/onnx/scope.h"

namespace pullback::internal {

// Thrown, by OnnxContext::Holds, to the SizeCases that is adding the node.
struct OpenCondition : std::exception {
  OpenCondition(Dim condition, std::string otherwise)
      : condition(std::move(condition)), otherwise(std::move(otherwise)) {}

  Dim condition;
  std::string otherwise;  // What is amiss in a run that has the case which was not assumed.
};

class NodeImporter : public OnnxContext {
 public:
  virtual void AddNode(OnnxScope& scope, const onnx::NodeProto& node) = 0;
  // Runs `add` with the node as the origin of what it adds.
  virtual void OnBehalfOf(const onnx::NodeProto& node, absl::FunctionRef<void()> add) = 0;
  virtual void Define(OnnxScope& scope, const std::string& name, OnnxItem item) = 0;
  // If the given inputs do not meet the condition, the import starts again with their sizes.
  virtual void Rely(const Dim& condition) = 0;
};

class SizeCases {
 public:
  // The names that are read after the nodes, with their stated ranks.
  using Outputs = std::map<std::string, std::optional<int>>;

  SizeCases(NodeImporter& importer, Builder& builder) : importer_(importer), builder_(builder) {}

  void AddNodes(OnnxScope& scope, const OnnxNodes& nodes, const Outputs& outputs);

 private:
  class Sequence;

  NodeImporter& importer_;
  Builder& builder_;
  std::map<std::string, bool> assumed_;  // By the condition.
  int trial_depth_ = 0;
  int64_t trial_steps_ = 0;
};

}  // namespace pullback::internal
