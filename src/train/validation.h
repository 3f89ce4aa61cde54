#pragma once

#include "train/training_graph.h"

namespace pullback::internal {

// Scores the goals and the metrics on a whole dataset, in inference. Throws Error.
class Validator {
 public:
  Validator(const TrainingGraph& training, CompileOptions options);

  Scores Score(const Dataset& data, int64_t batch_size) const;

 private:
  const TrainingGraph& training_;
  std::optional<Program> program_;
};

}  // namespace pullback::internal
