#pragma once

#include <cstdint>
#include <string_view>

#include "pullback/initializers.h"
#include "pullback/tensor.h"

namespace pullback::internal {

// The same seed and name give the same values, whatever else the graph holds.
Tensor Initialize(const Initializer& initializer, DType dtype, const Extents& shape, uint64_t seed,
                  std::string_view name);

}  // namespace pullback::internal
