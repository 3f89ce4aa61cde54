// The TorchScript exporter stores parameters and buffers under their own names, and what it has
// computed from them under such names as "onnx::MatMul_74", after the node that reads it. Of equal
// arrays it stores one, and an Identity node stands for each of the others.
#include "absl/strings/ascii.h"
#include "base/error.h"
#include "io/onnx/torch/torch.h"

namespace pullback::internal {
namespace {

constexpr const char* kOptions = "do_constant_folding=False";

bool IsAttributeName(const std::string& name) {
  return !std::ranges::all_of(name, absl::ascii_isdigit) && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.';
  });
}

// These nodes read a layer's weights, transposed or reshaped. Others read tables, such as the
// frequencies of a rotary embedding, as often as they read weights.
bool IsFoldedTable(const std::string& name) {
  constexpr std::string_view kPrefix = "onnx::";
  return name.starts_with(kPrefix) && !IsAmong(StemOf(name).substr(kPrefix.size()),
                                               {"Add", "Conv", "ConvTranspose", "GRU", "Gemm",
                                                "LSTM", "MatMul", "Mul", "PRelu", "RNN"});
}

// Whether the node has become an array of its own.
bool Untie(const onnx::NodeProto& node, StoredArrays& arrays) {
  if (node.op_type() != "Identity" || !node.name().starts_with("Identity_") ||
      node.input_size() != 1 || node.output_size() != 1) {
    return false;
  }
  StoredArray* kept = arrays.Find(node.input(0));
  if (kept == nullptr) return false;
  const std::string& name = node.output(0);
  if (IsAttributeName(name)) {
    arrays.Add({name, kept->data, kept->role, name});
    return true;
  }
  DenyGradient(*kept, Text("merged \"", name, "\" with it"), kOptions);
  return false;
}

}  // namespace

void RestoreTorchScriptParameters(onnx::GraphProto& graph, StoredArrays& arrays) {
  for (StoredArray& array : arrays.all()) {
    if (arrays.Find(array.value) == nullptr) continue;
    if (IsAttributeName(array.name)) array.role = Role::kParameter;
    if (IsFoldedTable(array.name)) {
      DenyGradient(array, "computed it from a parameter or a buffer", kOptions);
    }
  }
  google::protobuf::RepeatedPtrField<onnx::NodeProto> kept;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!Untie(node, arrays)) kept.Add(std::move(node));
  }
  graph.mutable_node()->Swap(&kept);
}

}  // namespace pullback::internal
