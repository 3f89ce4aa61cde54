#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "cpu/plan.h"

namespace pullback::internal {

class Profiler;

// Where one run of a plan finds its arrays, in memory that others own. A lane is what one thread
// works in.
class Workspace {
 public:
  // These two have a cache line each.
  struct alignas(64) Cursor {
    std::atomic<int64_t> next;  // A lane's tasks before this one are taken.
  };
  struct alignas(64) DoneTasks {
    std::array<std::atomic<uint64_t>, std::tuple_size_v<TaskSet>> bits;
  };

  // What a control-flow node runs in.
  struct Nested {
    // A body whose rows are apart has one for each lane.
    std::vector<std::unique_ptr<Workspace>> subplans;
    // A body cannot write the carries that it reads. Those that it changes in place take no bytes.
    struct Spare {
      int64_t bytes;
      std::byte* data = nullptr;
    };
    std::vector<Spare> spare_carries;
  };

  Workspace(const Plan& plan, int lanes);

  // The working memory that it needs, without the packed state.
  int64_t working_bytes() const { return working_bytes_; }
  void Place(std::byte* working_memory);
  // Roughly what it takes itself.
  int64_t own_bytes() const { return own_bytes_; }

  void SetInput(size_t index, const void* data) { Set(kFirstInputSlot + index, data); }
  void SetOutput(size_t index, void* data) { Set(plan.first_output_slot() + index, data); }
  void SetState(size_t index, void* data) { Set(plan.first_state_slot() + index, data); }
  void Set(size_t slot, const void* data) {
    slots_[slot] = static_cast<std::byte*>(const_cast<void*>(data));
  }

  std::byte* const* slots() const { return slots_.data(); }
  std::byte* scratch(int lane) const {
    return slots_[kScratchSlot] + lane * plan.summary.scratch_bytes;
  }

  const Plan& plan;
  uint64_t key = 0;
  Profiler* profiler = nullptr;
  const std::stop_token* stop = nullptr;  // Each run sets it.
  std::vector<Cursor> cursors;            // One for each lane.
  std::vector<DoneTasks> done;            // For each linked phase.
  std::vector<Nested> nested;
  std::vector<std::unique_ptr<Workspace>> parts;  // They take turns in the same memory.

 private:
  int64_t BytesOfArenaAndScratch() const;
  void AddNested(const Callout& callout, int lanes);

  std::vector<std::byte*> slots_;
  int64_t working_bytes_;
  int64_t own_bytes_;
};

}  // namespace pullback::internal
