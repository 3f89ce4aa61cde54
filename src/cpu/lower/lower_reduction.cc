// A kernel reduces one loop, so a reduction over several that do not merge takes several steps.
#include <algorithm>

#include "base/strided.h"
#include "cpu/lower/lowerings.h"
#include "ops/array/reduction.h"

namespace pullback::internal {
namespace {

struct Pending {
  View view;
  std::vector<bool> reduced;
};

// Drops axes of size 1, and merges neighbours that are both kept or both reduced.
Pending Merge(const Pending& given) {
  Pending merged = {{{given.view.offset}, given.view.buffer}};
  View& view = merged.view;
  for (size_t axis = 0; axis < given.reduced.size(); ++axis) {
    const int64_t size = given.view.shape[axis];
    const int64_t stride = given.view.strides[axis];
    if (size == 1) continue;
    if (!view.shape.empty() && merged.reduced.back() == given.reduced[axis] &&
        view.strides.back() == size * stride) {
      view.shape.back() *= size;
      view.strides.back() = stride;
    } else {
      view.shape.push_back(size);
      view.strides.push_back(stride);
      merged.reduced.push_back(given.reduced[axis]);
    }
  }
  return merged;
}

// The result keeps the axis, with size 1.
View ReduceAxis(LoopBuilder& builder, View x, size_t axis) {
  const size_t last = x.shape.size() - 1;
  const bool along_rows = axis == last || (x.strides[axis] == 1 && x.strides[last] != 1);
  x = builder.WithUnitStride(x, along_rows ? axis : last);
  Extents kept = x.shape;
  kept[axis] = 1;
  const DType dtype = builder.DTypeOf(x);
  const Primitive reduction = builder.node->op->primitive;
  const View result = builder.Allocate(dtype, kept);

  Operation operation = {
      .computes = reduction,
      .kernel = FindReduction(builder.set(), reduction, dtype, along_rows),
      .loops = x.shape,
      .arrays = {{result.buffer, 0, BroadcastMap(result, x.shape).strides},
                 {x.buffer, x.offset, x.strides}},
      .nanoseconds =
          NanosecondsToStream(x.size(), dtype) +
          (along_rows ? kNanosecondsPerReducedRow * static_cast<double>(result.size()) : 0)};
  const bool partial = axis == 0 && x.size() >= kFewestElementsForPartials &&
                       result.size() <= kMostPartialElementsPerRow * x.shape[0];
  if (along_rows) {  // The kernel's last loop then has one iteration.
    operation.loops.push_back(1);
    for (Access& access : operation.arrays) access.strides.push_back(0);
  }
  Extents order;
  for (size_t loop = 0; loop + 1 < operation.loops.size(); ++loop) {
    if (loop != axis) order.push_back(static_cast<int64_t>(loop));
  }
  order.insert(order.end(), {static_cast<int64_t>(axis), std::ssize(operation.loops) - 1});
  ReorderLoops(operation, order);

  if (partial) {
    builder.AddWithPartials(std::move(operation), reduction, result);
    return result;
  }
  const size_t outer_loops = order.size() - 2;
  operation.split = outer_loops > 0 ? 0 : 1;
  ChooseSplit(operation, outer_loops);
  if (!along_rows && operation.split + 1 == order.size()) {
    operation.fewest_rows = kNarrowestStripBytes / SizeOf(dtype);
  }
  builder.Add(std::move(operation));
  return result;
}

// The long rows of a few examples go by parts first, which threads can share and maps fuse with.
View ReduceByParts(LoopBuilder& builder, const View& x, size_t axis) {
  constexpr int64_t kFewestRowsInPart = 8;
  const int64_t parts = axis == 1 && x.shape.size() == 3 && IsDense(x.shape, x.strides)
                            ? PartsOfFewExamples(x.shape[0], x.shape[1], x.size())
                            : 1;
  if (parts == 1 || x.shape[1] < parts * kFewestRowsInPart) return ReduceAxis(builder, x, axis);
  const Extents all_parts = {x.shape[0] * parts, x.shape[1] / parts, x.shape[2]};
  const View each = ReduceAxis(builder, {ReshapeMap(x, all_parts).value(), x.buffer}, 1);
  return ReduceAxis(builder, {IndexMap::Dense({x.shape[0], parts, x.shape[2]}), each.buffer}, 1);
}

// Short runs fill no vector. A long axis around them, such as the pixels around the groups of
// channels in a normalization, is better reduced first.
View ReduceAroundShortRuns(LoopBuilder& builder, const Pending& pending) {
  constexpr int64_t kShortestRun = 32;
  const auto& [x, reduced] = pending;
  if (x.shape.size() < 3) return x;
  const size_t around = x.shape.size() - 3;
  if (!reduced[around] || reduced[around + 1] || !reduced.back() ||
      x.shape[around] < kShortestRun || x.shape.back() >= kShortestRun) {
    return x;
  }
  Extents joined(x.shape.begin(), x.shape.end() - 1);
  joined.back() *= x.shape.back();
  const std::optional<IndexMap> rows = ReshapeMap(x, joined);
  if (!rows) return x;
  Extents left = x.shape;
  left[around] = 1;
  return {IndexMap::Dense(left), ReduceByParts(builder, {*rows, x.buffer}, around).buffer};
}

}  // namespace

View LowerReduction(LoopBuilder& builder, const View& x) {
  const Reduction reduction(ToShape(x.shape), builder.node->attributes);
  const Extents order = MemoryOrder(x);
  Pending pending = {Permuted(x, order)};
  for (const int64_t axis : order) pending.reduced.push_back(reduction.reduces(axis));
  pending = Merge(pending);
  pending.view = ReduceAroundShortRuns(builder, pending);
  // From the innermost axis out, so that the steps stay within rows for as long as they can.
  while (true) {
    pending = Merge(pending);
    const auto innermost = std::find(pending.reduced.rbegin(), pending.reduced.rend(), true);
    if (innermost == pending.reduced.rend()) break;
    pending.view = ReduceByParts(builder, pending.view, pending.reduced.rend() - innermost - 1);
  }
  const View dense = builder.Dense(pending.view);
  const Extents kept = Permuted({IndexMap::Dense(ToExtents(reduction.KeptShape()))}, order).shape;
  const View result = Unpermuted({ReshapeMap(dense, kept).value()}, order);
  return {ReshapeMap(result, ToExtents(reduction.ResultShape())).value(), dense.buffer};
}

}  // namespace pullback::internal
