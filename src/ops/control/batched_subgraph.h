#pragma once

#include "graph/function.h"

namespace pullback::internal {

// The subgraph for all examples, on arguments of these types, with every result mapped.
FunctionPtr BatchedSubgraph(Builder& builder, const Batch& batch, const Function& single,
                            const std::vector<Type>& types);

}  // namespace pullback::internal
