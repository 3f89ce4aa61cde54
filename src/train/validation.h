#pragma once

#include "train/passes.h"
#include "train/training_graph.h"

namespace pullback::internal {

// Scores the goals and the metrics on a whole dataset, in inference and as if it were one batch. It
// leaves the state's tensors alone. Throws Error.
class Validator {
 public:
  Validator(TrainingGraph& training, CompileOptions options);

  Scores Score(const Dataset& data, int64_t batch_size);

 private:
  const TrainingGraph& training_;
  bool needs_one_batch_ = false;
  std::optional<Passes> passes_;
  std::vector<Program> programs_;  // For each pass. The last gives the metrics' values too.
  std::optional<Program> losses_;
};

}  // namespace pullback::internal
