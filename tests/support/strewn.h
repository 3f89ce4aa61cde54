#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "support/testing.h"

namespace pullback {

// An array of random numbers. Half of them are dense. The rest have their axes permuted, spaced out
// or reversed in memory.
struct Strewn {
  Strewn(const Extents& given_shape, DType dtype, std::mt19937_64& random, double low = -1,
         double high = 1)
      : shape(given_shape), strides(shape.size()) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    const bool dense = random() % 2 == 0;
    if (!dense) std::ranges::shuffle(order, random);
    int64_t span = 1;
    for (const size_t axis : order) {
      if (!dense && random() % 3 == 0) span *= 2;
      const bool reversed = !dense && random() % 4 == 0 && shape[axis] > 0;
      strides[axis] = reversed ? -span : span;
      if (reversed) offset += span * (shape[axis] - 1);
      span *= std::max<int64_t>(shape[axis], 1);
    }
    memory = RandomTensor({span}, random(), dtype, low, high);
  }

  MutableTensorView view() {
    return {memory.dtype(),
            static_cast<std::byte*>(memory.data()) + offset * SizeOf(memory.dtype()), shape,
            strides};
  }

  Extents shape;
  Extents strides;
  int64_t offset = 0;
  Tensor memory;
};

}  // namespace pullback
