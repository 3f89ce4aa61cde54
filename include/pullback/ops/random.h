// Random arrays, drawn afresh in each run, in training and in inference, on dropout's generator.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>

#include "pullback/graph.h"

namespace pullback {

struct RandomOptions {
  DType dtype = kFloat32;
  // Keys this node's draws in place of its position in the graph. Equal seeds draw alike.
  std::optional<uint32_t> seed = {};
};

// Uniform in [0, 1).
Value RandomUniform(Graph& graph, const Shape& shape, const RandomOptions& options = {},
                    std::source_location where = std::source_location::current());
// Standard normal.
Value RandomNormal(Graph& graph, const Shape& shape, const RandomOptions& options = {},
                   std::source_location where = std::source_location::current());
// 1 with the chance `probability`, which broadcasts to `shape`, and otherwise 0.
Value RandomBernoulli(Graph& graph, const Shape& shape, Operand probability,
                      const RandomOptions& options = {});

}  // namespace pullback
