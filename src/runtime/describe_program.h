#pragma once

#include <optional>

#include "graph/signature.h"
#include "passes/optimize.h"

namespace pullback::internal {

struct Description {
  Source source;  // Its results are the outputs, and then the updates.
  Signature signature;
};

// What computes `outputs`, and what that takes and gives. `option` is where the user sets
// `training`. Throws Error.
Description DescribeProgram(const Graph& graph, const Values& outputs, std::optional<bool> training,
                            std::string_view option);

}  // namespace pullback::internal
