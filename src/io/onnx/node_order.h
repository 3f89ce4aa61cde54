#pragma once

#include <string>
#include <vector>

#include "onnx/onnx_pb.h"

namespace pullback::internal {

using OnnxNodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// The names of the node's inputs, and of the outer values that its subgraphs use.
std::vector<std::string> ReadsOf(const onnx::NodeProto& node);

// Puts each node after those that it reads, in subgraphs too, and otherwise keeps the order. The
// format asks for that, but runtimes do not. Throws Error for a cycle.
void SortNodes(OnnxNodes& nodes);

}  // namespace pullback::internal
