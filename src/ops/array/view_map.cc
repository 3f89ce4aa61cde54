#include "ops/array/view_map.h"

#include "ops/rules.h"

namespace pullback::internal {

std::optional<IndexMap> ApplyView(const Node& view, const IndexMap& map) {
  const Attributes& attributes = view.attributes;
  IndexMap result = {map.offset, ToExtents(view.types[0].shape), map.strides};
  if (view.op->primitive == Primitive::kReshape) return ReshapeMap(map, result.shape);
  if (view.op->primitive == Primitive::kBroadcast) return BroadcastMap(map, result.shape);
  if (view.op->primitive == Primitive::kTranspose) {
    for (size_t i = 0; const int64_t axis : PermutationOf(attributes, view.types[0].shape)) {
      result.strides[i++] = map.strides[axis];
    }
    return result;
  }
  const int64_t axis = NormalizeAxis(attributes.Int("axis"), ToShape(map.shape));
  const auto stride_of = [&](int64_t new_axis, const char* step) {
    return result.shape[new_axis] == 1 ? 0 : map.strides[axis] * attributes.Int(step);
  };
  result.strides[axis] = stride_of(axis, "step");
  if (view.op->primitive == Primitive::kNarrow) {
    result.offset += attributes.Get<Dim>("start").size() * map.strides[axis];
  } else {
    result.strides.insert(result.strides.begin() + axis + 1, stride_of(axis + 1, "dilation"));
  }
  return result;
}

IndexMap OverlapMap(const Node& overlap_add) {
  const Attributes& attributes = overlap_add.attributes;
  IndexMap windows = IndexMap::Dense(ToExtents(overlap_add.types[0].shape));
  const int64_t given = attributes.Int("axis");
  const int64_t axis = given < 0 ? given + std::ssize(windows.shape) + 1 : given;
  windows.strides.insert(windows.strides.begin() + axis + 1,
                         windows.strides[axis] * attributes.Int("dilation"));
  windows.strides[axis] *= attributes.Int("step");
  return windows;
}

}  // namespace pullback::internal
