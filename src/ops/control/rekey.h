// Giving the random ops of a subgraph other keys.
#pragma once

#include "graph/function.h"

namespace pullback::internal {

// The key to use for a stream, from its usual one and the `extra` of ReplayWithKeys.
using KeyChange = absl::FunctionRef<Value(int64_t stream, Value key, Value extra)>;

// Like Replay. Ops that draw are expanded down to their keys, and subgraphs that draw capture
// `extra`.
Values ReplayWithKeys(Builder& builder, const Function& function, const Values& arguments,
                      Value extra, KeyChange change);

// The function with one more argument, which takes the place of the key that its surroundings would
// give it. It then draws the same wherever it runs.
FunctionPtr WithKeyArgument(Builder& builder, const Function& function);
// KeyStep::OfIteration, as nodes.
Value KeyOfIteration(Value outer, Value position);

bool Draws(const Node& node);
// Whether the node, or one in its subgraphs, draws from a stream for which `test` holds.
bool DrawsFrom(const Node& node, absl::FunctionRef<bool(int64_t)> test);

}  // namespace pullback::internal
