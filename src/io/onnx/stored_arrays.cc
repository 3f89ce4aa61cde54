#include "io/onnx/stored_arrays.h"

#include "base/error.h"

namespace pullback::internal {
namespace {

bool HoldsFloats(const onnx::TensorProto& stored) {
  using onnx::TensorProto;
  const int type = stored.data_type();
  return type == TensorProto::FLOAT || type == TensorProto::DOUBLE ||
         type == TensorProto::FLOAT16 || type == TensorProto::BFLOAT16;
}

Role UsualRole(const onnx::TensorProto& stored) {
  if (!HoldsFloats(stored)) return Role::kConstant;
  for (const Role role : {Role::kParameter, Role::kVariable, Role::kConstant}) {
    if (stored.doc_string() == RoleLabel(role)) return role;
  }
  return stored.dims().empty() ? Role::kConstant : Role::kParameter;
}

void CountReadersInto(const onnx::GraphProto& graph,
                      absl::flat_hash_map<std::string, int>& counts) {
  for (const onnx::ValueInfoProto& output : graph.output()) ++counts[output.name()];
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& input : node.input()) ++counts[input];
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      CountReadersInto(attribute.g(), counts);
    }
  }
}

}  // namespace

std::string RoleLabel(Role role) {
  return Text("pullback: ",
              std::array{"parameter", "variable", "constant"}[static_cast<size_t>(role)]);
}

StoredArrays::StoredArrays(onnx::GraphProto& graph) {
  for (onnx::TensorProto& stored : *graph.mutable_initializer()) {
    Add({stored.name(), &stored, UsualRole(stored), stored.name()});
  }
  for (const onnx::ValueInfoProto& input : graph.input()) taken_.insert(input.name());
  for (const onnx::NodeProto& node : graph.node()) {
    taken_.insert(node.output().begin(), node.output().end());
  }
}

StoredArray* StoredArrays::Find(const std::string& value) {
  const auto found = floats_.find(value);
  return found == floats_.end() ? nullptr : &*found->second;
}

StoredArray& StoredArrays::Add(StoredArray array) {
  StoredArray& added = arrays_.emplace_back(std::move(array));
  taken_.insert(added.value);
  if (HoldsFloats(*added.data)) floats_[added.value] = std::prev(arrays_.end());
  return added;
}

void StoredArrays::Drop(const std::string& value) {
  arrays_.erase(floats_.extract(value).mapped());
}

std::string StoredArrays::NewName(const std::string& wanted) {
  std::string name = wanted;
  for (size_t i = arrays_.size(); !taken_.insert(name).second; ++i) name = Text(wanted, "_", i);
  return name;
}

void SeparateStatistics(onnx::GraphProto& graph, StoredArrays& arrays) {
  constexpr int kScale = 1;
  constexpr int kMean = 3;
  constexpr int kVariance = 4;
  // A layer that is called twice has the same scale both times.
  std::map<std::tuple<std::string, std::string, int>, std::vector<NodeInput>> layers;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "BatchNormalization" || node.input_size() <= kVariance) continue;
    for (const int slot : {kMean, kVariance}) {
      if (arrays.Find(node.input(slot)) == nullptr) continue;
      layers[{node.input(slot), node.input(kScale), slot}].push_back({&node, slot});
    }
  }
  absl::flat_hash_map<std::string, int> readers = CountReaders(graph);
  for (const auto& [key, uses] : layers) {
    const auto& [value, scale, slot] = key;
    StoredArray* statistic = arrays.Find(value);
    const bool is_shared = statistic->role == Role::kVariable
                               ? statistic->batch_norms > 0
                               : (readers[value] -= std::ssize(uses)) > 0;
    if (is_shared) {
      const std::string name =
          arrays.NewName(Text(scale, slot == kMean ? ".running_mean" : ".running_var"));
      statistic = &arrays.Add({name, statistic->data, Role::kVariable, name});
      for (const NodeInput& use : uses) use.node->set_input(use.slot, name);
    }
    statistic->role = Role::kVariable;
    statistic->batch_norms = static_cast<int>(uses.size());
  }
}

absl::flat_hash_map<std::string, int> CountReaders(const onnx::GraphProto& graph) {
  absl::flat_hash_map<std::string, int> counts;
  CountReadersInto(graph, counts);
  return counts;
}

}  // namespace pullback::internal
