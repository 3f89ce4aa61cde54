#pragma once

#include <span>
#include <string>

#include "graph/op_def.h"

namespace pullback::internal {

// Why the node fails when it does, or nothing if it cannot. A host kernel gives its own reasons.
std::string FailureOf(const Node& node, std::span<const Type> operand_types);

bool CanFail(const Node& node);

}  // namespace pullback::internal
