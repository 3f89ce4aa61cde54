#include "io/onnx/node_order.h"

#include <algorithm>
#include <queue>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"

namespace pullback::internal {
namespace {

std::set<std::string> OuterReadsOf(const onnx::GraphProto& graph) {
  std::set<std::string> reads;
  for (const onnx::ValueInfoProto& output : graph.output()) reads.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& name : ReadsOf(node)) reads.insert(name);
  }
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& name : node.output()) reads.erase(name);
  }
  for (const onnx::ValueInfoProto& input : graph.input()) reads.erase(input.name());
  for (const onnx::TensorProto& stored : graph.initializer()) reads.erase(stored.name());
  return reads;
}

// For each node, those that read it, once for each read.
std::vector<std::vector<int>> FindReaders(const OnnxNodes& nodes) {
  absl::flat_hash_map<std::string, int> makers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) makers.emplace(name, i);
  }
  std::vector<std::vector<int>> readers(nodes.size());
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : ReadsOf(nodes[i])) {
      const auto maker = makers.find(name);
      if (maker != makers.end() && maker->second != i) readers[maker->second].push_back(i);
    }
  }
  return readers;
}

}  // namespace

std::vector<std::string> ReadsOf(const onnx::NodeProto& node) {
  std::vector<std::string> reads(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    std::ranges::copy(OuterReadsOf(attribute.g()), std::back_inserter(reads));
  }
  std::erase(reads, "");
  return reads;
}

void SortNodes(OnnxNodes& nodes) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) SortNodes(*attribute.mutable_g()->mutable_node());
    }
  }
  const std::vector<std::vector<int>> readers = FindReaders(nodes);
  std::vector<int> awaited(nodes.size());
  for (const std::vector<int>& of_one : readers) {
    for (const int reader : of_one) ++awaited[reader];
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < nodes.size(); ++i) {
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<onnx::NodeProto*> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.push_back(&nodes[next]);
    for (const int reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < nodes.size(); ++i) {
    Require(awaited[i] == 0, nodes[i].op_type(), " \"", nodes[i].name(),
            "\" depends on nodes that form a cycle");
  }
  std::ranges::copy(sorted, nodes.pointer_begin());
}

}  // namespace pullback::internal
