#pragma once

#include <chrono>
#include <optional>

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
  using Clock = std::chrono::steady_clock;

  // A point of the run.
  struct Mark {
    Clock::time_point time;
    int64_t step;
    double epochs;
  };

  std::string Pace(const TrainReport& report, double done) const;
  std::string Describe(const TrainReport& report, double done) const;

  bool shown_;
  bool terminal_;
  int64_t epochs_;
  std::optional<Mark> first_;  // After the first step, which also compiles.
  Clock::time_point last_ = Clock::now();
};

}  // namespace pullback::internal
