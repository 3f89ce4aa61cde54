#include "ops/array/view_map.h"

#include "ops/array/windows.h"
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
  // An axis of one element may have a step whose stride overflows.
  const auto set_stride = [&](int64_t axis, int64_t along, int64_t step) {
    result.strides[axis] = result.shape[axis] == 1 ? 0 : map.strides[along] * step;
  };
  if (view.op->primitive == Primitive::kNarrow) {
    const int64_t axis = NormalizeAxis(attributes.Int("axis"), view.types[0].shape);
    set_stride(axis, axis, attributes.Int("step"));
    result.offset += attributes.Get<Dim>("start").size() * map.strides[axis];
    return result;
  }
  const Patching p = Patching::Of(attributes, ToShape(map.shape));
  result.strides.insert(result.strides.begin() + p.axis + p.count(), p.sizes.size(), 0);
  for (int64_t axis = p.axis; const auto& [step, dilation] : p.options) {
    set_stride(axis, axis, step);
    set_stride(axis + p.count(), axis, dilation);
    ++axis;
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
