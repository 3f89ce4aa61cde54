#pragma once

#include "pullback/train.h"

namespace pullback::internal {

// All that a run of the trainer holds beside the state.
struct Position {
  // The text is JSON. FromText throws Error.
  std::string ToText() const;
  static Position FromText(const std::string& text);

  // What a run must share with the one that it resumes.
  uint32_t graph_fingerprint = 0;
  std::string data_order;

  int64_t epoch = 0;      // How many are complete.
  int64_t minibatch = 0;  // The next of this epoch.
  int64_t step = 0;
  int64_t random_step = 0;        // That of this epoch's first minibatch.
  std::vector<double> loss_sums;  // For each goal, over this epoch's examples so far.
  std::vector<TrainReport> history;
  int64_t best_epoch = 0;  // From 1, or 0 while there is none.
};

}  // namespace pullback::internal
