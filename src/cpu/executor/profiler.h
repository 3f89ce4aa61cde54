#pragma once

#include <oneapi/tbb/enumerable_thread_specific.h>

#include <chrono>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "cpu/executor/tile.h"

namespace pullback::internal {

// Times each instruction and each task of a run, on whichever threads it uses.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Profiler(const Plan& plan);

  void RunTile(const Pass& pass, const Tile& tile);
  void RecordTask(const Plan& plan, const Stage& stage, const Pass& pass, int64_t chunk,
                  Clock::time_point start);

  RunProfile Report() const;

 private:
  struct Task {
    const Stage* stage;
    int64_t number;  // In its stretch. The passes of a stage that is not shared have one.
    int group;
    Clock::time_point start;
    Clock::time_point end;
  };
  struct Log {
    absl::node_hash_map<const Pass*, std::vector<Clock::duration>> times;  // Of each instruction.
    std::vector<Task> tasks;
  };

  std::vector<RunProfile::Task> ReportTasks() const;

  const Plan& plan_;
  // Where the summary has the groups of the plan, or of each of its parts.
  absl::node_hash_map<const Plan*, int> first_group_;
  Clock::time_point created_ = Clock::now();
  tbb::enumerable_thread_specific<Log> logs_;
};

}  // namespace pullback::internal
