#pragma once

#include "absl/container/flat_hash_map.h"
#include "cpu/lower/loop_builder.h"

namespace pullback::internal {

// Allocates the result of each Concat. A node whose only use is to become one of its parts gets
// that part as its destination, where it can write and so spare the copy. By node.
absl::flat_hash_map<int, View> FindDestinations(const Function& function, LoopBuilder& builder);

// The place of each operand in the result of a Concat.
std::vector<View> PartsOf(const Function& function, const Node& concat, const View& whole);

}  // namespace pullback::internal
