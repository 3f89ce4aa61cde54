#pragma once

#include "pullback/graph.h"
#include "pullback/graph.pb.h"

namespace pullback::internal {

// `readable` writes tensors as numbers and not as raw bytes.
void WriteGraph(const Graph& graph, bool readable, proto::Graph& message);

}  // namespace pullback::internal
