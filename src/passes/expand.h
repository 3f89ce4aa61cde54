#pragma once

#include <memory>

#include "base/saturate.h"
#include "graph/op_def.h"

namespace pullback::internal {

using OpsPtr = std::shared_ptr<const OpRegistry>;

// Whether the back end changes rows of an array where it lies, or needs them in other primitives.
enum class RowUpdates : uint8_t { kExpand, kInPlace };

// The function in primitives, with its named dimensions bound. Every shape rule runs again on the
// actual sizes, so a bad binding is reported at the user's source line.
Function Expand(const Function& function, const DimBindings& bindings, const OpsPtr& ops,
                int64_t most_nodes = kSaturated, RowUpdates updates = RowUpdates::kExpand);

}  // namespace pullback::internal
