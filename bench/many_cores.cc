#include "many_cores.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <chrono>

namespace pullback::bench {
namespace {

// Half of what starting and joining threads added to a short step, on 16 cores of a Xeon.
constexpr double kSecondsPerHandOver = 5e-6;
constexpr int kRuns = 7;

absl::StatusOr<double> FastestRun(const Program& program, Feeds feeds) {
  double fastest = std::numeric_limits<double>::infinity();
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    if (const absl::Status status = program.Run(feeds).status(); !status.ok()) return status;
    fastest = std::min(
        fastest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return fastest;
}

// One thread takes the tasks in the same order every time.
absl::StatusOr<RunProfile> FastestProfile(const Program& program, Feeds feeds) {
  RunProfile fastest;
  for (int run = 0; run < kRuns; ++run) {
    RunProfile profile;
    const absl::Status status = program.Run(feeds, {.profile = &profile}).status();
    if (!status.ok()) return status;
    if (run == 0) fastest = profile;
    for (size_t i = 0; i < profile.tasks.size(); ++i) {
      fastest.tasks[i].seconds = std::min(fastest.tasks[i].seconds, profile.tasks[i].seconds);
    }
    for (size_t i = 0; i < profile.group_seconds.size(); ++i) {
      fastest.group_seconds[i] = std::min(fastest.group_seconds[i], profile.group_seconds[i]);
    }
  }
  return fastest;
}

// Timing each kernel call has slowed the tasks, so they are scaled to the time of a plain run.
void ScaleTo(double seconds, RunProfile& profile) {
  double profiled = 0;
  for (const RunProfile::Task& task : profile.tasks) profiled += task.seconds;
  for (RunProfile::Task& task : profile.tasks) task.seconds *= seconds / profiled;
  for (double& group : profile.group_seconds) group *= seconds / profiled;
}

// A loop whose rows are apart is within one task, and has tasks of its own that are all alike.
void ShareLoops(int cores, RunProfile& profile) {
  for (int i = 0; i < std::ssize(profile.plan.groups); ++i) {
    const GroupSummary& group = profile.plan.groups[i];
    if (group.tasks == 1 || std::ranges::count(group.ops, "Scan") == 0) continue;
    RunProfile::Task& around = *std::ranges::max_element(
        profile.tasks, {}, [&](const auto& task) { return task.group <= i ? task.group : -1; });
    const int64_t rounds = (group.tasks + cores - 1) / cores;
    around.seconds += 2 * kSecondsPerHandOver -
                      profile.group_seconds[i] *
                          (1 - static_cast<double>(rounds) / static_cast<double>(group.tasks));
  }
}

// Gives each task in turn to the core on which it can start first. Core 0 is the caller's.
class Schedule {
 public:
  explicit Schedule(int cores) : free_at_(cores), phase_begins_(cores, kSecondsPerHandOver) {
    phase_begins_[0] = 0;
  }

  void Add(const RunProfile::Task& task) {
    if (std::exchange(phase_, task.phase) != task.phase) {
      for (size_t core = 0; core < free_at_.size(); ++core) phase_begins_[core] = AllDoneOn(core);
    }
    std::vector<double> starts;
    for (size_t core = 0; core < free_at_.size(); ++core) {
      starts.push_back(std::max(free_at_[core], phase_begins_[core]));
      for (const int awaited : task.after) {
        starts.back() = std::max(starts.back(), ends_[awaited].SeenOn(core));
      }
    }
    const size_t core = std::ranges::min_element(starts) - starts.begin();
    free_at_[core] = starts[core] + task.seconds;
    ends_.push_back({core, free_at_[core]});
  }

  double AllDoneOn(size_t core) const {
    double time = 0;
    for (size_t other = 0; other < free_at_.size(); ++other) {
      if (free_at_[other] > 0) time = std::max(time, End{other, free_at_[other]}.SeenOn(core));
    }
    return time;
  }

 private:
  struct End {
    double SeenOn(size_t other) const { return time + (other == core ? 0 : kSecondsPerHandOver); }

    size_t core;
    double time;
  };

  std::vector<double> free_at_;
  std::vector<double> phase_begins_;
  std::vector<End> ends_;
  int phase_ = 0;
};

}  // namespace

absl::StatusOr<double> EstimateSpeedup(int cores, const Graph& graph, Value output,
                                       CompileOptions options, Feeds feeds) {
  options.threads = 1;
  const absl::StatusOr<Program> for_one = Compile(graph, {output}, options);
  if (!for_one.ok()) return for_one.status();
  const absl::StatusOr<double> alone = FastestRun(*for_one, feeds);
  if (!alone.ok()) return alone;

  // The program plans for all the threads that it is allowed, and gets only this one.
  const tbb::global_control allowance(tbb::global_control::max_allowed_parallelism, cores);
  options.threads = 0;
  return tbb::task_arena(1).execute([&]() -> absl::StatusOr<double> {
    const absl::StatusOr<Program> for_many = Compile(graph, {output}, options);
    if (!for_many.ok()) return for_many.status();
    const absl::StatusOr<double> work = FastestRun(*for_many, feeds);
    absl::StatusOr<RunProfile> profile = FastestProfile(*for_many, feeds);
    if (!work.ok() || !profile.ok()) return work.ok() ? profile.status() : work.status();
    ScaleTo(*work, *profile);
    ShareLoops(cores, *profile);
    Schedule schedule(cores);
    for (const RunProfile::Task& task : profile->tasks) schedule.Add(task);
    return *alone / schedule.AllDoneOn(0);
  });
}

}  // namespace pullback::bench
