#pragma once

#include <cstdint>

#include "pullback/dtype.h"

namespace pullback::internal {

// Converts `count` adjacent elements. A conversion to an integer saturates, and NaN becomes 0.
using Converter = void (*)(const void* from, void* to, int64_t count);

Converter FindConverter(DType from, DType to);

}  // namespace pullback::internal
