#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "io/tensor_proto.h"
#include "pullback/graph.pb.h"
#include "pullback/io.h"

namespace pullback::internal {

// `node_lines` has the line of each top-level node of a text file, and is otherwise empty. Throws
// Error, with the path in its place.
Graph ReadGraph(const proto::Graph& message, const TensorSource& source,
                const std::vector<int>& node_lines, const LoadOptions& options);

}  // namespace pullback::internal
