#pragma once

#include <string_view>

#include "pullback/shape.h"

namespace pullback::internal {

bool IsDimName(std::string_view text);

// Reads dimensions separated by commas, with or without square brackets. Throws Error.
Shape ParseShape(std::string_view text);

// Throws Error.
Dim ParseDim(std::string_view text);

}  // namespace pullback::internal
