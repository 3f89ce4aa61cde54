// Checkpoints of one model name its weights in different ways.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "graph/builder.h"

namespace pullback::internal {

// A file's tensors. One that cannot be read has no type.
using OfferedTypes = std::map<std::string, std::optional<Type>, std::less<>>;

// For each of those that has a place in the graph, the name of that parameter or variable. A tied
// one is known by any of its names, and either side may have a prefix such as "model." that the
// other lacks. `needs_all` says that the file is meant to hold all the graph's weights.
std::map<std::string, std::string> MatchNames(const OfferedTypes& offered, const Builder& builder,
                                              bool needs_all);

}  // namespace pullback::internal
