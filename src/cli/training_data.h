#pragma once

#include "cli/inputs.h"

namespace pullback::cli {

struct TrainingData {
  Dataset examples;
  std::set<std::string> padded;  // The arrays whose second axis is a length that varies.
};

// The graph's inputs and the arrays in `targets`, padded if the arguments name their lengths.
TrainingData OpenTrainingData(const std::filesystem::path& path, const Loaded& model,
                              const std::set<std::string>& targets,
                              const TrainArguments& arguments);

// `change` sees each minibatch as it is read, and may throw Failure.
Dataset WithEachMinibatch(Dataset data,
                          std::function<void(const Minibatch&, NamedTensors&)> change);

Dataset InDeclaredDTypes(Dataset data, const Graph& graph);

}  // namespace pullback::cli
