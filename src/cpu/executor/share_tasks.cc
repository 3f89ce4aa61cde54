// The threads are started once for a whole stretch. A lane takes the same tasks of each stage in
// every run, whose data its core may still hold. Then it helps the others, so a thread that comes
// late or never costs little. It moves on once every task of the stage is taken, and so only ever
// waits for tasks that are running.
#include "cpu/executor/share_tasks.h"

#include <hwy/cache_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

namespace pullback::internal {
namespace {

// A wait spins this often, and then lets other threads have the core.
constexpr int kSpinsBeforeYielding = 64;
// After this the threads go back to TBB, which has other work for them or puts them to sleep.
constexpr std::chrono::microseconds kLongestWait(200);

void OnLanes(int lanes, const auto& run) {
  if (lanes == 1) return run(0);
  // Isolation keeps this thread from taking up another of the caller's tasks while it holds the
  // state's lock. A context of our own keeps the caller's cancellation from skipping tiles, and
  // gives the workers this thread's rounding mode and flushing to zero.
  tbb::this_task_arena::isolate([&] {
    tbb::task_group_context context(tbb::task_group_context::isolated,
                                    tbb::task_group_context::fp_settings);
    tbb::parallel_for(0, lanes, run, tbb::static_partitioner(), context);
  });
}

// About as long as a cache line takes from one core to another.
void Spin() {
  for (int i = 0; i < 4; ++i) hwy::Pause();
}

class Stretch {
 public:
  Stretch(std::span<const Stage> stages, Workspace& workspace, Task run)
      : stages_(stages),
        done_(workspace.done),
        run_(run),
        cursors_(std::span(workspace.cursors)
                     .first(std::min(std::ranges::max_element(stages, {}, &Stage::tasks)->tasks,
                                     std::ssize(workspace.cursors)))) {}

  void Run() {
    for (Workspace::Cursor& cursor : cursors_) cursor.next.store(0, std::memory_order_relaxed);
    for (const Stage& stage : stages_) {
      if (stage.linked_phase < 0 || !stage.begins_phase()) continue;
      for (auto& bits : done_[stage.linked_phase].bits) bits.store(0, std::memory_order_relaxed);
    }
    do {
      leaving_.store(false, std::memory_order_relaxed);
      OnLanes(static_cast<int>(cursors_.size()), [&](int lane) { RunLane(lane); });
      if (error_) std::rethrow_exception(error_);
    } while (is_leaving());
  }

 private:
  // The next task of some lane.
  struct Offer {
    int64_t owner;
    int64_t cursor;  // As it was seen.
    int64_t task;    // In the stretch.
    bool is_last;    // Of its owner's in this stage.
  };

  bool is_leaving() const { return leaving_.load(std::memory_order_relaxed); }

  void RunLane(int lane) {
    for (const Stage& stage : stages_) {
      const auto has_begun = [&] {
        return finished_.load(std::memory_order_acquire) >= stage.first_task_of_phase;
      };
      if (stage.begins_phase() && !Await(has_begun)) return;
      RunStage(stage, lane);
      if (is_leaving()) return;
    }
  }

  // Counting each task as it ends would send the count from core to core.
  void RunStage(const Stage& stage, int lane) {
    int64_t uncounted = 0;
    const auto count = [&] {
      if (uncounted == 0 || &stage == &stages_.back()) return;
      finished_.fetch_add(std::exchange(uncounted, 0), std::memory_order_release);
    };
    std::optional<Offer> offer;
    bool has_waited = stages_.size() > 1;
    const auto look = [&] {
      const bool is_decided = Look(stage, lane, offer);
      has_waited |= !is_decided;
      return is_decided;
    };
    while (Await(look) && offer) {
      if (std::exchange(has_waited, false) && offer->owner != lane) {
        Spin();  // Its owner has been waiting too, and goes first.
      } else if (cursors_[offer->owner].next.compare_exchange_strong(offer->cursor, offer->task + 1,
                                                                     std::memory_order_relaxed) &&
                 RunTask(stage, offer->task, lane)) {
        ++uncounted;
        if (offer->is_last) count();
      }
    }
    count();
  }

  // Finds a task that is ready, or that all are taken. False if the lane has to wait.
  bool Look(const Stage& stage, int lane, std::optional<Offer>& found) const {
    const int64_t owners = std::min(stage.tasks, std::ssize(cursors_));
    bool all_taken = true;
    for (int64_t turn = 0; turn < owners; ++turn) {
      const int64_t owner = (lane + turn) % owners;
      const int64_t cursor = cursors_[owner].next.load(std::memory_order_relaxed);
      const int64_t task = std::max(cursor, stage.first_task + owner * stage.tasks / owners);
      const int64_t end = stage.first_task + (owner + 1) * stage.tasks / owners;
      if (task >= end) continue;
      if (IsReady(stage, task)) {
        found = {owner, cursor, task, task + 1 == end};
        return true;
      }
      all_taken = false;
    }
    found.reset();
    return all_taken;
  }

  bool IsReady(const Stage& stage, int64_t task) const {
    return stage.awaited.empty() ||
           std::ranges::equal(
               stage.awaited[task - stage.first_task], done_[stage.linked_phase].bits,
               [](uint64_t awaited, const std::atomic<uint64_t>& done) {
                 return awaited == 0 || (done.load(std::memory_order_acquire) & awaited) == awaited;
               });
  }

  bool RunTask(const Stage& stage, int64_t task, int lane) {
    try {
      run_(stage, task - stage.first_task, lane);
    } catch (...) {
      const std::scoped_lock lock(error_mutex_);
      if (!error_ || task < failed_task_) {
        error_ = std::current_exception();
        failed_task_ = task;
      }
      leaving_.store(true, std::memory_order_relaxed);
      return false;
    }
    if (&stage != &stages_.back() && !(&stage + 1)->begins_phase()) {
      const int64_t bit = task - stage.first_task_of_phase;
      done_[stage.linked_phase].bits[bit / 64].fetch_or(uint64_t{1} << bit % 64,
                                                        std::memory_order_release);
    }
    return true;
  }

  // False if the lanes are to leave. They are started again when the running tasks have ended.
  bool Await(const auto& condition) {
    std::chrono::steady_clock::time_point deadline;
    for (int turn = 0; !is_leaving(); ++turn) {
      if (condition()) return true;
      if (turn < kSpinsBeforeYielding) {
        Spin();
      } else if (turn == kSpinsBeforeYielding) {
        deadline = std::chrono::steady_clock::now() + kLongestWait;
      } else if (std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
      } else {
        leaving_.store(true, std::memory_order_relaxed);
      }
    }
    return false;
  }

  std::span<const Stage> stages_;
  std::span<Workspace::DoneTasks> done_;
  Task run_;
  std::span<Workspace::Cursor> cursors_;
  std::atomic<bool> leaving_ = false;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  int64_t failed_task_ = 0;
  alignas(64) std::atomic<int64_t> finished_ = 0;
};

}  // namespace

void ShareTasks(std::span<const Stage> stretch, Workspace& workspace, Task run) {
  if (workspace.cursors.size() > 1) return Stretch(stretch, workspace, run).Run();
  for (const Stage& stage : stretch) {
    for (int64_t task = 0; task < stage.tasks; ++task) run(stage, task, 0);
  }
}

void ShareInnerTasks(const Workspace& workspace, int64_t tasks,
                     absl::FunctionRef<void(int64_t)> run) {
  std::atomic<int64_t> next = 0;
  OnLanes(static_cast<int>(std::min(tasks, std::ssize(workspace.cursors))), [&](int /*lane*/) {
    for (int64_t task = next++; task < tasks; task = next++) run(task);
  });
}

}  // namespace pullback::internal
