// Reading and writing at computed positions. Indices are int32 or int64. A negative index counts
// from the end, one out of range fails the run, and repeated ones accumulate.
#pragma once

#include <cstdint>

#include "pullback/value.h"

namespace pullback {

// Replaces `axis` by the axes of `indices`, as numpy.take.
Value Gather(Operand x, Operand indices, int64_t axis = 0);
// x plus `updates`, added where Gather would read them.
Value ScatterAdd(Operand x, Operand indices, Operand updates, int64_t axis = 0);

// Picks along `axis` for each position of the other axes, as numpy.take_along_axis.
Value GatherAlong(Operand x, Operand indices, int64_t axis);
Value ScatterAddAlong(Operand x, Operand indices, Operand updates, int64_t axis);

// The last axis of `indices` holds positions in the leading axes of x.
Value GatherNd(Operand x, Operand indices);
Value ScatterAddNd(Operand x, Operand indices, Operand updates);

// Sums the rows of x by their ids, which lie in [0, count).
Value SegmentSum(Operand x, Operand ids, const Dim& count);

// Adds a last axis of `depth`. Indices lie in [0, depth).
Value OneHot(Operand indices, const Dim& depth, DType dtype = kFloat32);

// `count` elements of an axis from the scalar `start` on, which must not be negative.
Value DynamicSlice(Operand x, int64_t axis, Operand start, const Dim& count);
Value DynamicUpdateSlice(Operand x, Operand update, int64_t axis, Operand start);

}  // namespace pullback
