// What the view primitives do to the place of each element. Every back end shares this.
#pragma once

#include <optional>

#include "base/index_map.h"
#include "graph/node.h"

namespace pullback::internal {

// The map of a view node's result, from that of its operand. Neither is empty.
std::optional<IndexMap> ApplyView(const Node& view, const IndexMap& map);

// The strides with which the elements of an OverlapAdd's operand find their place in its dense
// result.
IndexMap OverlapMap(const Node& overlap_add);

}  // namespace pullback::internal
