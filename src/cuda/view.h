#pragma once

#include <vector>

#include "ops/array/view_map.h"

namespace pullback::internal::cuda {

// A way to read an array. A position in the shape of the last map leads to a position in the shape
// of the one before it, and from the first to an element of the array. A kernel follows any number
// of maps, so no view needs a copy.
struct View {
  static View Whole(int array, const Extents& shape) { return {array, {IndexMap::Dense(shape)}}; }

  const Extents& shape() const { return maps.back().shape; }
  int64_t size() const { return ElementCount(shape()); }
  // Whether it reads adjacent elements in order, from offset() on.
  bool is_dense() const;
  int64_t offset() const { return maps[0].offset; }

  int array;
  std::vector<IndexMap> maps;
};

// No view here is empty.
View Viewed(View view, const Node& view_primitive);
View Reshaped(View view, const Extents& shape);
View Broadcasted(View view, const Extents& shape);
View Permuted(View view, const Extents& order);
View Narrowed(View view, size_t axis, int64_t start, int64_t count);

// Whether both read the same elements in the same order, as far as their maps show.
bool ReadAlike(const View& a, const View& b);

// The same map in as few axes as possible, which may be none.
IndexMap MergeAxes(const IndexMap& map);

}  // namespace pullback::internal::cuda
