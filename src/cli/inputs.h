#pragma once

#include <vector>

#include "cli/commands.h"
#include "pullback/io.h"
#include "pullback/program.h"

namespace pullback::cli {

// The arrays that the files hold for the graph's inputs, in their declared dtypes.
NamedTensors ReadInputs(const Graph& graph, const InputFiles& files);

std::vector<Feed> ToFeeds(const NamedTensors& inputs);

// `bindings`, with `size` for each of the inputs' other named dimensions.
DimBindings BindOthers(const Graph& graph, DimBindings bindings, int64_t size);

// Each assignment is NAME=SIZE, for a named dimension of the inputs.
DimBindings ReadDims(const Graph& graph, const std::vector<std::string>& assignments);

// A dimension takes its size from `dims`, or else from a given input, or else from `other_sizes`.
void MakeUpMissingInputs(const Graph& graph, DimBindings dims, int64_t other_sizes,
                         NamedTensors& inputs);

}  // namespace pullback::cli
