#include "io/write_graph.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "base/error.h"
#include "graph/state_store.h"
#include "graph/stateful.h"
#include "io/tensor_proto.h"

namespace pullback::internal {
namespace {

// The names of one list of nodes. A node without one gets its scope, its op and a number.
class Names {
 public:
  explicit Names(size_t node_count) : names_(node_count) {}

  void Give(int node, const std::string& name) {
    names_[node] = name;
    taken_.insert(name);
  }

  const std::string& Of(int index, const Node& node) {
    const std::string& label = node.origin->label;
    const std::string stem =
        Text(label, label.empty() ? "" : "/", absl::AsciiStrToLower(node.op->name), "_");
    while (names_[index].empty()) {
      if (const std::string name = Text(stem, ++counts_[stem]); !taken_.contains(name)) {
        Give(index, name);
      }
    }
    return names_[index];
  }

  std::string Reference(ValueId id) const {
    return id.result == 0 ? names_[id.node] : Text(names_[id.node], ":", id.result);
  }

 private:
  std::vector<std::string> names_;
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, int> counts_;
};

void WriteInput(const std::string& name, const Type& type, proto::Input& message) {
  message.set_name(name);
  message.set_dtype(ToProto(type.dtype));
  if (!type.shape.empty()) message.set_shape(ShapeText(type.shape));
}

void WriteSubgraph(const Function& function, TensorSink& sink, proto::Subgraph& message);

struct AttributeWriter {
  void operator()(int64_t value) const { message.set_int_(value); }
  void operator()(double value) const { message.set_float_(value); }
  void operator()(bool value) const { message.set_bool_(value); }
  void operator()(const std::string& value) const { message.set_string(value); }
  void operator()(const Ints& value) const {
    message.mutable_ints()->Assign(value.begin(), value.end());
  }
  void operator()(const Dim& value) const { message.set_dim(value.ToString()); }
  void operator()(const Shape& value) const { message.set_shape(ShapeText(value)); }
  void operator()(DType value) const { message.set_dtype(ToProto(value)); }
  void operator()(LossReduce value) const {
    message.set_loss_reduce(static_cast<proto::LossReduce>(value));
  }
  void operator()(const TensorPtr& value) const {
    WriteTensor(*value, sink, *message.mutable_tensor());
  }
  void operator()(const FunctionPtr& value) const {
    WriteSubgraph(*value, sink, *message.mutable_graph());
  }

  proto::Attribute& message;
  TensorSink& sink;
};

// Attributes at their defaults are written too, so that a file keeps its meaning if one changes.
void WriteNode(int index, const Node& node, Names& names, TensorSink& sink, proto::Node& message) {
  message.set_name(names.Of(index, node));
  message.set_op(node.op->name);
  for (const ValueId operand : node.operands) message.add_input(names.Reference(operand));
  for (const AttributeSpec& spec : node.op->attributes) {
    const Attribute* value = node.attributes.Find(spec.name);
    if (value == nullptr) continue;
    proto::Attribute& attribute = *message.add_attr();
    attribute.set_name(spec.name);
    std::visit(AttributeWriter{attribute, sink}, *value);
  }
  if (node.origin->derivative) message.set_derivative(true);
}

void WriteSubgraph(const Function& function, TensorSink& sink, proto::Subgraph& message) {
  Names names(function.nodes.size());
  for (int index = 0; const Node& node : function.nodes) {
    // Names inside a subgraph are not kept when it is loaded, so they do not go by scope.
    names.Give(index, Text(absl::AsciiStrToLower(node.op->name), "_", index));
    if (index < function.argument_count) {
      WriteInput(names.Of(index, node), node.types[0], *message.add_argument());
    } else {
      WriteNode(index, node, names, sink, *message.add_node());
    }
    ++index;
  }
  for (const ValueId result : function.results) message.add_result(names.Reference(result));
}

}  // namespace

void WriteGraph(const Graph& graph, TensorSink& sink, proto::Graph& message) {
  const Builder& builder = graph.builder();
  Names names(builder.nodes().size());
  for (const auto& [name, id] : builder.names()) names.Give(id.node, name);
  StateStore& store = builder.state().store();
  for (int index = 0; index < builder.node_count(); ++index) {
    const Node& node = builder.nodes()[index];
    const Primitive primitive = node.op->primitive;
    if (primitive == Primitive::kInput) {
      WriteInput(LeafName(node), node.types[0], *message.add_input());
    } else if (IsStateful(primitive)) {
      proto::Tensor& tensor =
          primitive == Primitive::kParameter ? *message.add_parameter() : *message.add_variable();
      tensor.set_name(LeafName(node));
      WriteTensor(store.At(LeafName(node)), sink, tensor);
      if (const proto::DType declared = ToProto(node.types[0].dtype); tensor.dtype() != declared) {
        tensor.set_stored_as(tensor.dtype());
        tensor.set_dtype(declared);
      }
    } else if (!node.retired) {
      proto::Node& written = *message.add_node();
      WriteNode(index, node, names, sink, written);
      const std::string& label = node.origin->label;
      if (!label.empty() && written.name() != label && !written.name().starts_with(label + "/")) {
        written.set_scope(label);
      }
    }
  }
  for (const auto& [name, value] : builder.outputs()) {
    Within([&] { return Text("output \"", name, "\""); }, [&] { builder.RequireOwn(value); });
    proto::Output& output = *message.add_output();
    output.set_name(name);
    output.set_value(names.Reference(value.id()));
  }
  if (store.seed != 0) message.set_seed(store.seed);
  if (store.step != 0) message.set_step(store.step);
}

}  // namespace pullback::internal
