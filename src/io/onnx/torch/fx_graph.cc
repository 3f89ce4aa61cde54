#include "io/onnx/torch/fx_graph.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "io/onnx/fields.h"

namespace pullback::internal {
namespace {

using Strings = std::vector<std::string>;

// Empty unless both marks are there.
std::string Between(const std::string& text, std::string_view open, std::string_view close) {
  const size_t mark = text.find(open);
  if (mark == std::string::npos) return "";
  const size_t start = mark + open.size();
  const size_t end = text.find(close, start);
  return end == std::string::npos ? "" : text.substr(start, end - start);
}

// The strings of a Python list such as ['a', 'b'].
Strings Listed(const std::string& text) {
  const Strings pieces = absl::StrSplit(text, '\'');
  Strings strings;
  for (size_t i = 1; i < pieces.size(); i += 2) strings.push_back(pieces[i]);
  return strings;
}

// The state_dict holds the persistent buffers, so those are the ones that can be loaded by name.
Role RoleOf(const std::string& kind, bool persistent) {
  if (kind == "PARAMETER") return Role::kParameter;
  return kind == "BUFFER" && persistent ? Role::kVariable : Role::kConstant;
}

// %mul : [num_users=1] = call_function[target=torch.ops.aten.mul.Tensor](args = (%x, 2), kwargs...
FxCall ParseCall(const std::string& text, const std::string& scopes) {
  FxCall call = {.name = Between(text, "%", " "), .op = Between(text, "torch.ops.aten.", ".")};
  if (!absl::SimpleAtoi(Between(text, "[num_users=", "]"), &call.users)) call.users = 0;
  call.arguments = absl::StrSplit(Between(text, "(args = (", "), kwargs"),
                                  absl::ByAnyChar("[](), "), absl::SkipEmpty());
  for (std::string& argument : call.arguments) {
    if (argument.starts_with('%')) call.tensors.push_back(argument.erase(0, 1));
  }
  call.modules = Listed(scopes);
  if (!call.modules.empty()) call.modules.pop_back();  // The call itself.
  return call;
}

}  // namespace

FxGraph::FxGraph(onnx::GraphProto& graph) {
  ReadSignature(MetadataOf(graph)["pkg.torch.export.ExportedProgram.graph_signature"]);
  for (const auto* values : {&graph.input(), &graph.value_info()}) {
    for (const onnx::ValueInfoProto& value : *values) ReadValue(value);
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) ReadNode(node);
  // An output keeps its name even when the call of that name is removed.
  for (const onnx::ValueInfoProto& output : graph.output()) known_.erase(output.name());
  for (const onnx::TensorProto& stored : graph.initializer()) known_.insert(stored.name());
  for (const auto& [name, attribute] : attributes) known_.insert(name);
  for (const FxCall& call : calls) known_.insert(call.name);
}

// Its lines are such as "b_freq: BUFFER target='freq' persistent=False" and "x: USER_INPUT".
void FxGraph::ReadSignature(const std::string& text) {
  for (const std::string& line : Strings(absl::StrSplit(text, '\n'))) {
    const std::string name = line.substr(0, line.find(':'));
    const std::string kind = Between(line + " ", ": ", " ");
    if (kind == "USER_INPUT") known_.insert(name);
    if (kind == "USER_OUTPUT") outputs.push_back(name);
    if (IsAmong(kind, {"PARAMETER", "BUFFER", "CONSTANT_TENSOR"})) {
      attributes[name] = {Between(line, "target='", "'"),
                          RoleOf(kind, !line.ends_with("persistent=False")), attributes.size()};
    }
  }
}

void FxGraph::ReadValue(const onnx::ValueInfoProto& value) {
  OnnxMetadata metadata = MetadataOf(value);
  const std::string& kind = metadata["pkg.torch.export.graph_signature.InputSpec.kind"];
  if (!kind.empty() && kind != "USER_INPUT") {
    const std::string& name = metadata["pkg.torch.onnx.original_node_name"];
    const bool persistent =
        metadata["pkg.torch.export.graph_signature.InputSpec.persistent"] != "False";
    attributes.emplace(name.empty() ? value.name() : name,
                       FxAttribute{value.name(), RoleOf(kind, persistent), attributes.size()});
  }
  for (const std::string& source : Listed(metadata["pkg.onnxscript.optimizer.folded_from"])) {
    folded_from[value.name()].insert(source);
  }
}

void FxGraph::ReadNode(onnx::NodeProto& node) {
  known_.insert(node.output().begin(), node.output().end());
  OnnxMetadata metadata = MetadataOf(node);
  FxCall parsed =
      ParseCall(metadata["pkg.torch.onnx.fx_node"], metadata["pkg.torch.onnx.name_scopes"]);
  if (parsed.name.empty()) return;
  FxCall*& call = by_name_[parsed.name];
  if (call == nullptr) call = &calls.emplace_back(std::move(parsed));
  call->nodes.push_back(&node);
  for (const std::string& output : node.output()) by_value_[output] = call;
}

const FxCall* FxGraph::CallNamed(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const FxCall* FxGraph::ProducerOf(const std::string& value) const {
  const auto found = by_value_.find(value);
  return found == by_value_.end() ? nullptr : found->second;
}

const FxAttribute* FxGraph::AttributeNamed(const std::string& name) const {
  const auto found = attributes.find(name);
  return found == attributes.end() ? nullptr : &found->second;
}

std::vector<NodeInput> FxGraph::InputsOf(const FxCall& call) const {
  std::vector<NodeInput> inputs;
  for (onnx::NodeProto* node : call.nodes) {
    for (int slot = 0; slot < node->input_size(); ++slot) {
      const std::string& value = node->input(slot);
      if (!value.empty() && ProducerOf(value) != &call) inputs.push_back({node, slot});
    }
  }
  return inputs;
}

std::string StemOf(const std::string& name) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool numbered = last != std::string::npos && last + 1 < name.size() && name[last] == '_';
  return numbered ? name.substr(0, last) : name;
}

}  // namespace pullback::internal
