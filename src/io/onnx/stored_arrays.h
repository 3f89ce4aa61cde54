// What the initializers of a model's main graph are: ONNX itself does not say which are trained.
#pragma once

#include <list>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "io/onnx/tensors.h"

namespace pullback::internal {

enum class Role : uint8_t { kParameter, kVariable, kConstant };

// The doc string by which an exported initializer keeps its role.
std::string RoleLabel(Role role);

struct StoredArray {
  // How the tensor in the state becomes the value that the nodes read.
  enum class Layout : uint8_t { kSame, kTransposed, kFromVector };

  std::string value;        // The name that the nodes read.
  onnx::TensorProto* data;  // Several arrays may start from one initializer.
  Role role;
  std::string name;  // In the state. Several arrays may be views of one tensor there.
  Layout layout = Layout::kSame;
  std::string no_gradient = {};  // Why training it would not train the model that was exported.
  int batch_norms = 0;           // How many nodes have it as a running statistic.
};

// One input of one node.
struct NodeInput {
  const std::string& value() const { return node->input(slot); }
  auto operator<=>(const NodeInput&) const = default;

  onnx::NodeProto* node;
  int slot;
};

class StoredArrays {
 public:
  // One for each initializer. Unless it is labelled, a float array is a parameter, and a scalar or
  // an array of integers a constant.
  explicit StoredArrays(onnx::GraphProto& graph);

  // Null unless the value is a stored array of floats.
  StoredArray* Find(const std::string& value);
  StoredArray& Add(StoredArray array);
  void Drop(const std::string& value);  // Of floats.
  // `wanted`, or else a name like it that no value has.
  std::string NewName(const std::string& wanted);

  std::list<StoredArray>& all() { return arrays_; }

 private:
  std::list<StoredArray> arrays_;
  absl::flat_hash_map<std::string, std::list<StoredArray>::iterator> floats_;
  absl::flat_hash_set<std::string> taken_;
};

// Makes variables of the running statistics, and gives each layer its own where a file has merged
// equal arrays.
void SeparateStatistics(onnx::GraphProto& graph, StoredArrays& arrays);

// How many nodes and outputs read each value, in subgraphs too.
absl::flat_hash_map<std::string, int> CountReaders(const onnx::GraphProto& graph);

}  // namespace pullback::internal
