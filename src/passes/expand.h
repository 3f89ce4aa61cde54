#pragma once

#include <memory>

#include "base/saturate.h"
#include "graph/op_def.h"

namespace pullback::internal {

using OpsPtr = std::shared_ptr<const OpRegistry>;

// The CPU has primitives of its own, which change rows of an array where it lies and attend in
// blocks.
enum class Primitives : uint8_t { kPortable, kOfTheCpu };

// The function in primitives, with its named dimensions bound. Every shape rule runs again on the
// actual sizes, so a bad binding is reported at the user's source line.
Function Expand(const Function& function, const DimBindings& bindings, const OpsPtr& ops,
                int64_t most_nodes = kSaturated, Primitives primitives = Primitives::kPortable);

}  // namespace pullback::internal
