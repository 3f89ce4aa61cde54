// Random draws for the ops that have a "stream" attribute. The builder numbers the streams.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/rules.h"
#include "pullback/ops/random.h"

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
Value UnitInterval(const Call& call, const Shape& shape, DType dtype, int64_t part);
Value NormalDraws(const Call& call, const Shape& shape, DType dtype);

// An op that draws an array of its attributes' shape and dtype, and the user's call of one.
OpDef DrawsOp(std::string name, std::string summary, int arity, Value (*expand)(const Call&));
Value AddDraws(Graph& graph, const Site& site, const Shape& shape, const RandomOptions& options,
               const Operands& operands = {}, DType of_literals = kFloat32);

}  // namespace pullback::internal
