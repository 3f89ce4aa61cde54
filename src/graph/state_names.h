#pragma once

#include <map>
#include <string>

#include "graph/builder.h"

namespace pullback::internal {

// The parameter or variable that each name stands for. A tied one has several names: its own, and
// those of its copies.
std::map<std::string, const Node*, std::less<>> StateByName(const Builder& builder);

}  // namespace pullback::internal
