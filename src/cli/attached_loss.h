#pragma once

#include "cli/training_data.h"

namespace pullback::cli {

// The model inside a graph of its own, so that what is saved has neither labels nor a loss.
class AttachedLoss {
 public:
  AttachedLoss(const Graph& model, const TrainArguments& arguments, const TrainingData& data);

  // The data, failing with the file, the array and the example where a label is no class.
  Dataset WithLabelsChecked(Dataset data, const std::string& file) const;

  Graph graph;
  Value loss;
  std::vector<Metric> metrics;

 private:
  Value Column(const std::string& name, Value predictions);
  Value OfClasses(Value logits, Value labels, Value weights, Value real);
  Value OfElements(Value y, Value labels, Value weights);

  const TrainArguments& arguments_;
  const std::set<std::string> padded_;
  NamedTensors sample_;
  std::optional<int64_t> classes_;  // If the labels are class numbers.
};

// Errors name the lines that made a node. Those of the attached loss mean nothing to the user.
absl::Status WithoutLinesOfTheLoss(const absl::Status& status);

}  // namespace pullback::cli
