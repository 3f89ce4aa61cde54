#pragma once

#include "io/tensor_proto.h"
#include "pullback/graph.h"
#include "pullback/graph.pb.h"

namespace pullback::internal {

// The caller holds the state's lock for as long as it uses the sink.
void WriteGraph(const Graph& graph, TensorSink& sink, proto::Graph& message);

}  // namespace pullback::internal
