// What the view primitives do to the place of each element. Every back end shares this.
#pragma once

#include <optional>

#include "graph/node.h"

namespace pullback::internal {

// The element at `index` lies at offset + Σ index[i]·strides[i].
struct IndexMap {
  static IndexMap Dense(const Extents& shape) { return {0, shape, RowMajorStrides(shape)}; }

  int64_t offset = 0;
  Extents shape;
  Extents strides;
};

IndexMap BroadcastMap(const IndexMap& map, const Extents& shape);

// Nothing if the elements would have to move.
std::optional<IndexMap> ReshapeMap(const IndexMap& map, const Extents& shape);

// The map of a view node's result, from that of its operand. Neither is empty.
std::optional<IndexMap> ApplyView(const Node& view, const IndexMap& map);

// The strides with which the elements of an OverlapAdd's operand find their place in its dense
// result.
IndexMap OverlapMap(const Node& overlap_add);

}  // namespace pullback::internal
