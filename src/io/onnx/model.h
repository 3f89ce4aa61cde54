#pragma once

#include <map>

#include "io/onnx/operator.h"
#include "io/onnx/stored_arrays.h"

namespace pullback::internal {

// A model file, with its operators and local functions looked up. Its methods throw Error.
class OnnxModel {
 public:
  struct LocalFunction {
    const onnx::FunctionProto* body;
    std::vector<onnx::AttributeProto> defaults;
  };

  // It refuses a model with unsupported operators, and lists them all.
  explicit OnnxModel(const std::filesystem::path& path);

  onnx::GraphProto& graph() { return *message_.mutable_graph(); }
  const std::list<StoredArray>& arrays() { return arrays_->all(); }
  const std::filesystem::path& path() const { return path_; }
  // Empty unless the exporter tells which layer a value belongs to.
  std::string ScopeOf(const std::string& value) const;
  // Of the standard operators, in the main graph or else in a function.
  int64_t Opset(const onnx::FunctionProto* function = nullptr) const;

  // Null if the node is of the other kind.
  const OnnxOperator* OperatorOf(const onnx::NodeProto& node) const;
  const LocalFunction* FunctionOf(const onnx::NodeProto& node) const;

 private:
  void SortOutArrays();
  void FindUnsupported(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                       std::set<std::string>& names) const;

  std::filesystem::path path_;
  onnx::ModelProto message_;
  std::optional<StoredArrays> arrays_;
  absl::flat_hash_map<std::string, std::string> scopes_;
  std::map<std::string, OnnxOperators, std::less<>> operators_;    // By domain.
  std::map<std::array<std::string, 3>, LocalFunction> functions_;  // By domain, name and overload.
};

}  // namespace pullback::internal
