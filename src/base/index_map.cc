#include "base/index_map.h"

#include "base/strided.h"

namespace pullback::internal {

IndexMap BroadcastMap(const IndexMap& map, const Extents& shape) {
  return {map.offset, shape, BroadcastStrides(map.shape, map.strides, shape.size())};
}

// From the innermost axis out, new axes are cut from a run of evenly spaced elements, which grows
// by the next old axis whenever it is too short.
std::optional<IndexMap> ReshapeMap(const IndexMap& map, const Extents& shape) {
  IndexMap result = {map.offset, shape, Extents(shape.size(), 0)};
  size_t next = map.shape.size();
  int64_t run = 1;
  int64_t stride = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      if (map.shape[--next] == 1) continue;
      if (run == 1) stride = map.strides[next];
      if (map.strides[next] != run * stride) return std::nullopt;
      run *= map.shape[next];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return result;
}

std::vector<int64_t> OffsetsOf(const IndexMap& map) {
  std::vector<int64_t> offsets = {map.offset};
  for (size_t axis = map.shape.size(); axis-- > 0;) {
    const int64_t block = std::ssize(offsets);
    offsets.resize(block * map.shape[axis]);
    for (int64_t i = block; i < std::ssize(offsets); ++i) {
      offsets[i] = offsets[i - block] + map.strides[axis];
    }
  }
  return offsets;
}

}  // namespace pullback::internal
