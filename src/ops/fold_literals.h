#pragma once

#include <string_view>

#include "graph/apply.h"

namespace pullback::internal {

// What an elementwise op gives on literals, with every number as a float64. The result is a
// literal too, or empty for any other op.
Value FoldLiterals(std::string_view op, const Operands& literals, const Attributes& attributes);

}  // namespace pullback::internal
