// Random draws for the ops that have a "stream" attribute. The builder numbers the streams.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/rules.h"

namespace pullback::internal {

inline AttributeSpec StreamSpec() { return {"stream", AttributeKind::kInt, kOptional}; }

// A user's seed is a negative stream, so it never meets one that the builder gave.
inline Attributes WithSeed(Attributes attributes, std::optional<uint32_t> seed) {
  if (seed) attributes.Set("stream", -1 - int64_t{*seed});
  return attributes;
}

// Draws are float32 whatever they are used with, so that a graph that is run in float64 for a
// gradient check keeps its masks. `part` tells apart the draws of one node.
Value UniformDraws(const Call& call, const Shape& shape, int64_t part = 0);
Value NormalDraws(const Call& call, const Shape& shape, DType dtype);

}  // namespace pullback::internal
