#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Where a product's rows are gathered many times over from a table, alone or beside other columns,
// multiplies the table and gathers the results. The gradients likewise scatter before they
// multiply.
Function MultiplyTables(Function function, const OpsPtr& ops);

}  // namespace pullback::internal
