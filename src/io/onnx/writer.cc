#include "io/onnx/writer.h"

#include "graph/builder.h"
#include "io/file.h"

namespace pullback::internal {
namespace {

constexpr int kIrVersion = 8;
constexpr int kOpset = 18;

// A subgraph's shapes are left to inference, since the names in them are not ONNX's to bind.
void Describe(const std::string& name, const Type& type, bool with_names,
              onnx::ValueInfoProto& message) {
  message.set_name(name);
  auto& tensor = *message.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(ToOnnx(type.dtype));
  auto& shape = *tensor.mutable_shape();
  for (const Dim& dim : type.shape) {
    auto& axis = *shape.add_dim();
    if (dim.is_known()) axis.set_dim_value(dim.size());
    if (dim.is_name() && with_names) axis.set_dim_param(dim.ToString());
  }
}

onnx::AttributeProto Named(const std::string& name, onnx::AttributeProto::AttributeType type) {
  onnx::AttributeProto attribute;
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

}  // namespace

onnx::AttributeProto OnnxWriter::Attribute(const std::string& name, int64_t value) {
  onnx::AttributeProto attribute = Named(name, onnx::AttributeProto::INT);
  attribute.set_i(value);
  return attribute;
}

onnx::AttributeProto OnnxWriter::Attribute(const std::string& name, const Ints& values) {
  onnx::AttributeProto attribute = Named(name, onnx::AttributeProto::INTS);
  attribute.mutable_ints()->Assign(values.begin(), values.end());
  return attribute;
}

onnx::AttributeProto OnnxWriter::Attribute(const std::string& name, const std::string& value) {
  onnx::AttributeProto attribute = Named(name, onnx::AttributeProto::STRING);
  attribute.set_s(value);
  return attribute;
}

OnnxWriter::OnnxWriter(std::set<Name> taken)
    : graph_(model_.mutable_graph()), taken_(std::move(taken)) {
  model_.set_ir_version(kIrVersion);
  model_.set_producer_name("pullback");
  model_.add_opset_import()->set_version(kOpset);
  graph_->set_name("main");
}

OnnxWriter::Name OnnxWriter::Fresh() {
  while (taken_.contains(Text("v", count_))) ++count_;
  return Text("v", count_++);
}

void OnnxWriter::Input(const Name& name, const Type& type, bool read) {
  Describe(name, type, true, *graph_->add_input());
  if (!read) unread_.insert(name);
  for (int64_t axis = 0; const Dim& dim : type.shape) {
    const auto entry = axes_.emplace(dim.ToString(), std::pair(name, axis)).first;
    if (read && unread_.contains(entry->second.first)) entry->second = {name, axis};
    ++axis;
  }
}

void OnnxWriter::Output(const Name& name, const Name& value, const Type& type) {
  if (name != value) {
    Op("Identity", {value});
    graph_->mutable_node()->rbegin()->set_output(0, name);
  }
  Describe(name, type, true, *graph_->add_output());
}

void OnnxWriter::Initializer(const Name& name, const Tensor& tensor, Role role) {
  onnx::TensorProto& message = *model_.mutable_graph()->add_initializer();
  message.set_name(name);
  if (IsFloat(tensor.dtype())) message.set_doc_string(RoleLabel(role));
  message.set_data_type(ToOnnx(tensor.dtype()));
  message.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  initializers_.push_back(&tensor);
}

OnnxWriter::Names OnnxWriter::Ops(const std::string& op, const Names& inputs, size_t outputs,
                                  const std::vector<onnx::AttributeProto>& attributes) {
  onnx::NodeProto& node = *graph_->add_node();
  node.set_op_type(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.mutable_attribute()->Assign(attributes.begin(), attributes.end());
  for (size_t i = 0; i < outputs; ++i) node.add_output(Fresh());
  return {node.output().begin(), node.output().end()};
}

onnx::AttributeProto OnnxWriter::Subgraph(const std::string& name,
                                          const std::vector<Type>& arguments,
                                          const std::vector<Type>& results, const Body& body) {
  onnx::AttributeProto attribute = Named(name, onnx::AttributeProto::GRAPH);
  const Override inside(graph_, attribute.mutable_g());
  graph_->set_name(Fresh());
  Names given;
  for (const Type& type : arguments) {
    Describe(given.emplace_back(Fresh()), type, false, *graph_->add_input());
  }
  for (size_t i = 0; const Name& result : body(given)) {
    Describe(Op("Identity", {result}), results[i++], false, *graph_->add_output());
  }
  return attribute;
}

// Other readers train initializers, and so a float array is given as a node.
OnnxWriter::Name OnnxWriter::Constant(TensorPtr tensor) {
  constexpr int64_t kMostBytesInANode = 1 << 20;
  Name name = Fresh();
  Initializer(name, *constants_.emplace_back(std::move(tensor)), Role::kConstant);
  if (!IsFloat(constants_.back()->dtype()) || constants_.back()->byte_size() > kMostBytesInANode) {
    return name;
  }
  onnx::AttributeProto value = Named("value", onnx::AttributeProto::TENSOR);
  value.set_allocated_t(model_.mutable_graph()->mutable_initializer()->ReleaseLast());
  value.mutable_t()->clear_doc_string();
  value.mutable_t()->mutable_raw_data()->assign(BytesOf(*initializers_.back()));
  initializers_.pop_back();
  return Op("Constant", {}, {value});
}

OnnxWriter::Name OnnxWriter::NamedSize(const Dim& name) {
  const auto found = axes_.find(name.ToString());
  Require(found != axes_.end(), "no input has the dimension \"", name, "\"");
  unread_.erase(found->second.first);
  return Op("Gather", {Op("Shape", {found->second.first}), Size(found->second.second)});
}

// Sizes are computed once, in the main graph, which every subgraph can see.
OnnxWriter::Name OnnxWriter::Size(const Dim& dim) {
  Name& name = sizes_[dim.ToString()];
  if (!name.empty()) return name;
  const Override outside(graph_, model_.mutable_graph());
  if (dim.is_known()) return name = Constant(std::make_shared<Tensor>(Tensor::Scalar(dim.size())));
  if (dim.is_name()) return name = NamedSize(dim);
  return name = dim.Translate([this](const Dim& leaf) { return Size(leaf); },
                              std::bind_front(&OnnxWriter::OnSizes, this));
}

OnnxWriter::Name OnnxWriter::OnSizes(std::string_view function, const Name& a, const Name& b) {
  if (function == "/") {
    const Name divisor = Op("Max", {b, Size(1)});
    return Op("Div", {Op("Sub", {a, Op("Mod", {a, divisor})}), divisor});
  }
  if (function == "float") return Cast(a, kFloat64);
  if (function == "single") return Cast(Cast(a, kFloat32), kFloat64);
  const std::map<std::string_view, const char*> ops = {
      {"+", "Add"},     {"*", "Mul"},       {"min", "Min"},    {"max", "Max"},  {"fadd", "Add"},
      {"fmul", "Mul"},  {"fdiv", "Div"},    {"fpow", "Pow"},   {"fmin", "Min"}, {"fmax", "Max"},
      {"ceil", "Ceil"}, {"floor", "Floor"}, {"round", "Round"}};
  const bool rounds = function == "floor" || function == "ceil" || function == "round";
  return rounds ? Cast(Op(ops.at(function), {a}), kInt64) : Op(ops.at(function), {a, b});
}

OnnxWriter::Name OnnxWriter::Sizes(const Shape& shape) {
  Name& name = sizes_[ToString(shape)];
  if (!name.empty()) return name;
  const Override outside(graph_, model_.mutable_graph());
  if (IsKnown(shape)) {
    return name = Constant(std::make_shared<Tensor>(TensorView(ToExtents(shape))));
  }
  Names parts;
  for (const Dim& dim : shape) parts.push_back(Op("Unsqueeze", {Size(dim), Sizes({0})}));
  return name = Op("Concat", parts, {Attribute("axis", 0)});
}

void OnnxWriter::Save(const std::filesystem::path& path) && {
  constexpr int64_t kMostBytesInside = std::numeric_limits<int>::max() - (64 << 20);
  constexpr int64_t kMostBytesKeptInside = 1024;  // Shape inference reads these.
  auto& inputs = *graph_->mutable_input();
  const auto is_unread = [&](const auto& input) { return unread_.contains(input.name()); };
  inputs.erase(std::ranges::remove_if(inputs, is_unread).begin(), inputs.end());
  auto bytes = static_cast<int64_t>(model_.ByteSizeLong());
  for (const Tensor* tensor : initializers_) bytes += tensor->byte_size();
  const std::string location = path.filename().string() + ".data";
  std::optional<AtomicFile> data;
  if (bytes > kMostBytesInside) data.emplace(FolderOf(path) / location);

  int64_t offset = 0;
  for (int i = 0; const Tensor* tensor : initializers_) {
    onnx::TensorProto& message = *graph_->mutable_initializer(i++);
    if (!data || tensor->byte_size() <= kMostBytesKeptInside) {
      message.mutable_raw_data()->assign(BytesOf(*tensor));
      continue;
    }
    message.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] :
         {std::pair("location", location), std::pair("offset", Text(offset)),
          std::pair("length", Text(tensor->byte_size()))}) {
      message.add_external_data()->set_key(key);
      message.mutable_external_data()->rbegin()->set_value(value);
    }
    data->Write(BytesOf(*tensor));
    offset += tensor->byte_size();
  }
  AtomicFile file(path);
  Require(model_.ByteSizeLong() <= std::numeric_limits<int>::max(),
          "the nodes alone are over 2 GB");
  file.Write(model_.SerializeAsString());
  if (data) data->Commit();
  file.Commit();
}

}  // namespace pullback::internal
