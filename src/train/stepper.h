#pragma once

#include "train/run_queue.h"
#include "train/team.h"
#include "train/training_graph.h"

namespace pullback::internal {

struct Examples {
  absl::StatusOr<NamedTensors> arrays;
  int64_t count;
  int64_t random_step;  // It depends on the minibatch alone, and not on who takes it.
};

// Takes the optimizer steps of one goal. Throws Error.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // Puts the runs of a step on the queue, the last of which writes `loss`. What is drawn once for
  // all the minibatches is drawn at the state's present step.
  virtual void Start(const std::vector<Examples>& own, double& loss) = 0;
  // Once the queue has failed, takes back what an unfinished step has done to the state.
  virtual void Undo() {}
};

// One program for the whole step, for one minibatch in one process.
std::unique_ptr<Stepper> FusedStepper(TrainingGraph& training, const Goal& goal, RunQueue& runs);

// Sums the gradients of up to `accumulate` minibatches on each rank, and then updates.
std::unique_ptr<Stepper> SummingStepper(TrainingGraph& training, const Goal& goal, RunQueue& runs,
                                        int64_t accumulate, const Team& team);

}  // namespace pullback::internal
