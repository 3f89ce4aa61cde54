#pragma once

#include "pullback/train.h"

namespace pullback::internal {

// Checksums of what a run was made from, by which it knows its own checkpoints.
struct Provenance {
  uint32_t weights = 0;     // The seed and the state before the first step, less optimizers' own.
  uint32_t parameters = 0;  // The names of those that are trained.
  uint32_t settings = 0;    // The optimizers' rates, schedules and the like.
  uint32_t examples = 0;    // A sum over the minibatches that the first epoch has taken so far.
  std::optional<uint32_t> validation = {};
  std::vector<double> first_losses = {};  // For each goal, that of the first step.
};

// All that a run of the trainer holds beside the state.
struct Position {
  // The text is JSON. FromText throws Error.
  std::string ToText() const;
  static Position FromText(const std::string& text);

  bool IsOutOfPatience(const Monitor& monitor) const {
    return monitor.patience && epoch - best_epoch >= *monitor.patience;
  }

  // What a run must share with the one that it resumes.
  uint32_t graph_fingerprint = 0;
  std::string data_order;
  std::optional<Provenance> provenance;  // Only a run that keeps checkpoints works it out.

  int64_t epoch = 0;      // How many are complete.
  int64_t minibatch = 0;  // The next of this epoch.
  int64_t step = 0;
  int64_t random_step = 0;        // That of this epoch's first minibatch.
  std::vector<double> loss_sums;  // For each goal, over this epoch's examples so far.
  std::vector<TrainReport> history;
  int64_t best_epoch = 0;  // From 1, or 0 while there is none.
};

}  // namespace pullback::internal
