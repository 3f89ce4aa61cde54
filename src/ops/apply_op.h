#pragma once

#include <string_view>

#include "graph/apply.h"

namespace pullback::internal {

// Adds one node, on behalf of the user's call or of a rule.
Value Apply(std::string_view op, const Operands& operands, const Attributes& attributes = {});
Values Apply(std::string_view op, size_t result_count, const Operands& operands,
             const Attributes& attributes = {});

}  // namespace pullback::internal
