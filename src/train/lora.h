// What the graphs and the files of low-rank adapters share. These throw Error.
#pragma once

#include "graph/builder.h"
#include "pullback/lora.h"

namespace pullback::internal {

inline constexpr std::string_view kWeightSuffix = ".weight";
// In place of that suffix, or after a name that lacks it.
inline constexpr std::string_view kDownSuffix = ".lora_A.weight";
inline constexpr std::string_view kUpSuffix = ".lora_B.weight";

// AddLora, for parameters that are already chosen.
Graph WithAdapters(const Graph& graph, const Values& targets, const Values& trained,
                   const LoraOptions& options);

// The adapter of one product.
struct Adapter {
  Value weights;            // The leaf behind the product's second operand.
  bool transposed = false;  // Whether that leaf is [outputs, inputs].
  Value down;               // [rank, inputs].
  Value up;                 // [outputs, rank].
  double scale = 1;
  Value dropout;  // Empty if there is none.
};

// Refuses a graph without any.
std::vector<Adapter> AdaptersOf(const Graph& graph);

}  // namespace pullback::internal
