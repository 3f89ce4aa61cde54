#pragma once

#include <optional>
#include <vector>

#include "pullback/tensor.h"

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

// The offset of each element, in row-major order.
std::vector<int64_t> OffsetsOf(const IndexMap& map);

}  // namespace pullback::internal
