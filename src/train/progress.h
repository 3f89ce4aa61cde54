#pragma once

#include <chrono>

#include "pullback/train.h"

namespace pullback::internal {

// On standard error: a bar that redraws itself on a terminal, and plain lines elsewhere.
class Progress {
 public:
  Progress(bool shown, int64_t epochs);

  // `done` is the fraction of the epoch.
  void ShowStep(const TrainReport& report, double done);
  void ShowEpoch(const TrainReport& report) { Say(Describe(report, 1)); }
  void Say(const std::string& line);

 private:
  std::string Describe(const TrainReport& report, double done) const;

  bool shown_;
  bool terminal_;
  int64_t epochs_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace pullback::internal
