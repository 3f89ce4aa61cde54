// Convolution, pooling and resizing. Arrays are [batch, spatial axes..., channels], with any number
// of spatial axes. A list of sizes has one entry for each of those, or a single entry for all.
#pragma once

#include <cstdint>
#include <vector>

#include "pullback/value.h"

namespace pullback {

struct Padding {
  std::vector<int64_t> before = {};
  std::vector<int64_t> after = {};  // Empty means as much as before.
  // In place of the lists: as much as makes ceil(size / stride) positions, with the odd one after.
  bool same = false;
};
inline Padding SamePadding() { return {.same = true}; }

struct ConvOptions {
  std::vector<int64_t> stride = {};
  Padding padding = {};
  std::vector<int64_t> dilation = {};
  int64_t groups = 1;
};

// Cross-correlation with weights [window..., input channels / groups, output channels].
Value Conv(Operand x, Operand weights, const ConvOptions& options = {});

// The transpose of Conv, with weights [window..., input channels, output channels / groups].
// Padding is taken off the result, and then `output_padding` positions are added after it.
Value ConvTranspose(Operand x, Operand weights, const ConvOptions& options = {},
                    const std::vector<int64_t>& output_padding = {});

// Positions that no whole window reaches are left out.
struct PoolOptions {
  std::vector<int64_t> window = {2};
  std::vector<int64_t> stride = {};  // Empty means the window.
  Padding padding = {};
  std::vector<int64_t> dilation = {};
  bool count_padding = true;  // Whether AveragePool's divisor includes it.
};

// Among equals, the first gets the gradient.
Value MaxPool(Operand x, const PoolOptions& options = {});
Value AveragePool(Operand x, const PoolOptions& options = {});
// These give [batch, channels].
Value GlobalMaxPool(Operand x);
Value GlobalAveragePool(Operand x);

// Position i reads position floor(i · old size / new size).
Value ResizeNearest(Operand x, const Shape& sizes);

struct ResizeOptions {
  // Whether the centres of the corner elements line up, and not their outer edges.
  bool align_corners = false;
};
Value ResizeLinear(Operand x, const Shape& sizes, const ResizeOptions& options = {});

}  // namespace pullback
