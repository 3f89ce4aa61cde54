#pragma once

#include <vector>

#include "graph/attributes.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {

// Windows that slide along neighbouring axes at once, as those of a convolution do.
struct Patching {
  // Of a Patches node whose operand has this shape.
  static Patching Of(const Attributes& attributes, const Shape& operand);

  int64_t count() const { return std::ssize(sizes); }

  int64_t axis = 0;  // The first.
  Shape sizes;
  std::vector<WindowOptions> options;
};

// [..., positions..., window..., ...], with the positions in place of the axes.
Value Patches(Value x, const Patching& patching);

}  // namespace pullback::internal
