// Builds an ONNX model node by node, and imports it.
#pragma once

#include "io/onnx/tensors.h"
#include "support/testing.h"

namespace pullback {

using Names = std::vector<std::string>;

class OnnxModelTest : public testing::Test {
 protected:
  OnnxModelTest() {
    model.set_ir_version(8);
    model.add_opset_import()->set_version(17);
  }

  void Input(const std::string& name, DType dtype, const Shape& shape) {
    onnx::ValueInfoProto& input = *model.mutable_graph()->add_input();
    input.set_name(name);
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(internal::ToOnnx(dtype));
    onnx::TensorShapeProto& stated = *type.mutable_shape();
    for (const Dim& dim : shape) {
      auto& axis = *stated.add_dim();
      dim.is_known() ? axis.set_dim_value(dim.size()) : axis.set_dim_param(dim.ToString());
    }
  }

  onnx::TensorProto& Stored(const std::string& name, const Tensor& tensor) {
    onnx::TensorProto& stored = *model.mutable_graph()->add_initializer();
    stored.set_name(name);
    stored.set_data_type(internal::ToOnnx(tensor.dtype()));
    stored.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
    stored.set_raw_data(tensor.data(), tensor.byte_size());
    return stored;
  }

  static onnx::NodeProto& AddTo(auto& owner, const std::string& op, const Names& inputs,
                                const std::string& output) {
    onnx::NodeProto& node = *owner.add_node();
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(output);
    return node;
  }
  onnx::NodeProto& Op(const std::string& op, const Names& inputs, const std::string& output) {
    return AddTo(*model.mutable_graph(), op, inputs, output);
  }

  static onnx::AttributeProto& Attribute(onnx::NodeProto& node, const std::string& name) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    return attribute;
  }

  // The output is "y".
  absl::StatusOr<Graph> Imported(const LoadOptions& options = {}) {
    model.mutable_graph()->clear_output();
    model.mutable_graph()->add_output()->set_name("y");
    return Load(folder.Write("model.onnx", model.SerializeAsString()), options);
  }

  static Tensor ResultOf(const Graph& graph, const Tensor& x, bool training = false) {
    return Ok(Ok(CompileOutputs(graph, {.training = training})).Run({{"x", x}}))[0];
  }

  static Names NamesOf(const std::vector<NamedValue>& values) {
    Names names;
    for (const NamedValue& value : values) names.push_back(value.name);
    std::ranges::sort(names);
    return names;
  }

  onnx::ModelProto model;
  TempFolder folder;
};

}  // namespace pullback
