#pragma once

#include <functional>
#include <map>
#include <set>

#include "graph/node.h"
#include "io/onnx/stored_arrays.h"

namespace pullback::internal {

// Adds nodes to an ONNX model. A value is its name. Its methods throw Error.
class OnnxWriter {
 public:
  using Name = std::string;
  using Names = std::vector<Name>;
  using Body = std::function<Names(const Names&)>;

  static onnx::AttributeProto Attribute(const std::string& name, int64_t value);
  static onnx::AttributeProto Attribute(const std::string& name, const Ints& values);
  static onnx::AttributeProto Attribute(const std::string& name, const std::string& value);

  // `taken` has the names of the inputs, the state and the outputs.
  explicit OnnxWriter(std::set<Name> taken);

  // One that is not `read` stays in the model only if a size must come from it.
  void Input(const Name& name, const Type& type, bool read);
  void Output(const Name& name, const Name& value, const Type& type);
  // The tensor must last until Save.
  void Initializer(const Name& name, const Tensor& tensor, Role role);

  Name Op(const std::string& op, const Names& inputs,
          const std::vector<onnx::AttributeProto>& attributes = {}) {
    return Ops(op, inputs, 1, attributes)[0];
  }
  Names Ops(const std::string& op, const Names& inputs, size_t outputs,
            const std::vector<onnx::AttributeProto>& attributes);
  onnx::AttributeProto Subgraph(const std::string& name, const std::vector<Type>& arguments,
                                const std::vector<Type>& results, const Body& body);

  Name Constant(TensorPtr tensor);
  Name Scalar(double value, DType dtype) {
    return Constant(std::make_shared<Tensor>(Tensor::Scalar(value).Cast(dtype)));
  }
  Name Cast(const Name& x, DType dtype) {
    return Op("Cast", {x}, {Attribute("to", ToOnnx(dtype))});
  }
  // An int64 scalar, and an int64 vector. Named dimensions are read from the inputs' shapes.
  Name Size(const Dim& dim);
  Name Sizes(const Shape& shape);

  // Beyond 2 GB the initializers go to a second file, whose name has ".data" added.
  void Save(const std::filesystem::path& path) &&;

 private:
  Name Fresh();
  Name NamedSize(const Dim& name);
  // One step of Dim::Translate.
  Name OnSizes(std::string_view function, const Name& a, const Name& b);

  onnx::ModelProto model_;
  onnx::GraphProto* graph_;  // The one that nodes are added to.
  std::set<Name> taken_;
  std::set<Name> unread_;
  // An input and axis for each named dimension.
  std::map<std::string, std::pair<Name, int64_t>> axes_;
  std::map<std::string, Name> sizes_;
  std::vector<TensorPtr> constants_;
  std::vector<const Tensor*> initializers_;
  int64_t count_ = 0;
};

}  // namespace pullback::internal
