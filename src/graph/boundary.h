#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/node.h"
#include "pullback/tensor.h"

namespace pullback::internal {

// How a function meets the caller's memory. Its results are the outputs, then the updates.
struct Boundary {
  using Strides = std::optional<Extents>;  // Nothing means dense.

  std::vector<Strides> inputs;  // A subgraph's inputs are its arguments.
  std::vector<Strides> outputs;
  std::map<std::string, int> input_index;
  std::map<std::string, int> state_index;
  int state_count = 0;
  std::vector<int> updated;  // The state tensor of each update.
  bool outputs_overlap_inputs = false;
};

inline Boundary DenseBoundary(const Function& subgraph) {
  return {.inputs = std::vector<Boundary::Strides>(subgraph.argument_count),
          .outputs = std::vector<Boundary::Strides>(subgraph.results.size())};
}

}  // namespace pullback::internal
