// The program that torch.export traced, as far as an ONNX model's metadata tells it. The exporter
// writes this before it optimizes, so it shows what the optimizer has merged, folded or removed.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "io/onnx/stored_arrays.h"

namespace pullback::internal {

// An input of the program that the module holds: a parameter, a buffer or a constant.
struct FxAttribute {
  std::string name;  // As in the state_dict, such as "encoder.norm.weight".
  Role role;
  size_t position = 0;  // In the state_dict.
};

// One call of an ATen operator, and the ONNX nodes that are left of it.
struct FxCall {
  // Empty if there is none.
  std::string Argument(size_t i) const { return i < arguments.size() ? arguments[i] : ""; }
  bool IsBatchNorm() const { return op.find("batch_norm") != std::string::npos; }

  std::string name;                    // Such as "linear_2".
  std::string op;                      // Such as "linear".
  int users = 0;                       // How many calls read it before the optimizer ran.
  std::vector<std::string> arguments;  // Names and literals, with lists flattened.
  std::vector<std::string> tensors;    // The names among them.
  std::vector<std::string> modules;    // Those that it is inside, from the root, which is "", down.
  std::vector<onnx::NodeProto*> nodes;
};

struct FxGraph {
  // It is empty if the model has no such metadata. Throws Error.
  explicit FxGraph(onnx::GraphProto& graph);

  bool empty() const { return attributes.empty() && calls.empty(); }
  // These give null if there is none.
  const FxCall* CallNamed(const std::string& name) const;
  const FxCall* ProducerOf(const std::string& value) const;
  const FxAttribute* AttributeNamed(const std::string& name) const;

  // Whether nothing is left in the model of a value that a call names.
  bool HasVanished(const std::string& name) const { return !known_.contains(name); }
  // What the call's nodes read from outside the call, in order.
  std::vector<NodeInput> InputsOf(const FxCall& call) const;

  std::map<std::string, FxAttribute> attributes;  // By the name that calls use, such as "p_weight".
  std::deque<FxCall> calls;
  std::vector<std::string> outputs;
  // For an initializer that the optimizer computed, all the values that went into it.
  std::map<std::string, std::set<std::string>> folded_from;

 private:
  void ReadSignature(const std::string& text);
  void ReadValue(const onnx::ValueInfoProto& value);
  void ReadNode(onnx::NodeProto& node);

  absl::flat_hash_map<std::string, FxCall*> by_name_;
  absl::flat_hash_map<std::string, const FxCall*> by_value_;
  absl::flat_hash_set<std::string> known_;
};

// "linear" for "linear_2". A value is named after its operator, and "val" is a step within a call.
std::string StemOf(const std::string& name);

inline bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace pullback::internal
