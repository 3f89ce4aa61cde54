#include "cuda/view.h"

#include <algorithm>
#include <tuple>

#include "base/strided.h"

namespace pullback::internal::cuda {
namespace {

View Changed(View view, const auto& change) {
  if (const std::optional<IndexMap> map = change(view.maps.back())) {
    view.maps.back() = *map;
  } else {
    view.maps.push_back(change(IndexMap::Dense(view.shape())).value());
  }
  return view;
}

}  // namespace

bool View::is_dense() const { return maps.size() == 1 && IsDense(shape(), maps[0].strides); }

View Viewed(View view, const Node& view_primitive) {
  return Changed(std::move(view),
                 [&](const IndexMap& map) { return ApplyView(view_primitive, map); });
}

View Reshaped(View view, const Extents& shape) {
  return Changed(std::move(view), [&](const IndexMap& map) { return ReshapeMap(map, shape); });
}

View Broadcasted(View view, const Extents& shape) {
  view.maps.back() = BroadcastMap(view.maps.back(), shape);
  return view;
}

View Permuted(View view, const Extents& order) {
  const IndexMap before = view.maps.back();
  for (size_t axis = 0; axis < order.size(); ++axis) {
    view.maps.back().shape[axis] = before.shape[order[axis]];
    view.maps.back().strides[axis] = before.strides[order[axis]];
  }
  return view;
}

View Narrowed(View view, size_t axis, int64_t start, int64_t count) {
  IndexMap& map = view.maps.back();
  map.offset += start * map.strides[axis];
  map.shape[axis] = count;
  return view;
}

bool ReadAlike(const View& a, const View& b) {
  const auto merged = [](const IndexMap& map) {
    const auto [offset, shape, strides] = MergeAxes(map);
    return std::tuple(offset, shape, strides);
  };
  return a.array == b.array && std::ranges::equal(a.maps, b.maps, {}, merged, merged);
}

IndexMap MergeAxes(const IndexMap& map) {
  IndexMap merged = {map.offset};
  for (size_t axis = 0; axis < map.shape.size(); ++axis) {
    if (map.shape[axis] == 1) continue;
    if (!merged.shape.empty() && merged.strides.back() == map.shape[axis] * map.strides[axis]) {
      merged.shape.back() *= map.shape[axis];
      merged.strides.back() = map.strides[axis];
    } else {
      merged.shape.push_back(map.shape[axis]);
      merged.strides.push_back(map.strides[axis]);
    }
  }
  return merged;
}

}  // namespace pullback::internal::cuda
