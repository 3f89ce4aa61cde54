// Which checkpoint a run may go on from. All of this throws Error.
#pragma once

#include "train/checkpoints.h"
#include "train/training_graph.h"

namespace pullback::internal {

// Refuses another graph, loss, kind of optimizer or order of the data. `whose` names `other`.
void RequireSamePlan(const Position& own, const Position& other, const std::string& whose);

// What one minibatch of the first epoch adds to Provenance::examples.
uint32_t ChecksumOfMinibatch(const TrainingGraph& training, int64_t index,
                             const NamedTensors& arrays);

// A run that is about to start from the present state.
struct NewRun {
  const TrainingGraph& training;
  const Dataset& data;
  const std::vector<Minibatch>& first_epoch;
  const TrainOptions& options;
};

// If the folder has a checkpoint of this same run, loads it into the state and returns its
// position. Otherwise returns `start`, with its provenance. Another run's checkpoints are refused.
Position Resume(const NewRun& run, Position start, CheckpointFolder& folder,
                absl::FunctionRef<void(const std::string&)> say);

}  // namespace pullback::internal
