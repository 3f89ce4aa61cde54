#pragma once

#include "train/team.h"
#include "train/training_graph.h"

namespace pullback::internal {

struct Examples {
  absl::StatusOr<NamedTensors> arrays;
  int64_t count;
  int64_t random_step;  // It depends on the minibatch alone, and not on who takes it.
};

// Takes the optimizer steps of one goal.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // Returns the loss. If it throws Error, the state has not changed. What is drawn once for all
  // the minibatches is drawn at the state's present step.
  virtual double Step(const std::vector<Examples>& own) = 0;
};

// One program for the whole step, for one minibatch in one process.
std::unique_ptr<Stepper> FusedStepper(TrainingGraph& training, size_t goal,
                                      const CompileOptions& options);

// Sums the gradients of any number of minibatches on each rank, none included, and then updates.
std::unique_ptr<Stepper> SummingStepper(TrainingGraph& training, size_t goal,
                                        const CompileOptions& options, const Team& team);

}  // namespace pullback::internal
