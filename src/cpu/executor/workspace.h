#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "cpu/plan.h"

namespace pullback::internal {

class Profiler;
class StateStore;

// All the memory that one run of a plan needs. A lane is what one thread works in.
class Workspace {
 public:
  // The next of a lane's tasks. Each has a cache line of its own.
  struct alignas(64) Cursor {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // What a control-flow node runs in.
  struct Nested {
    // A body whose rows are apart has one for each lane.
    std::vector<std::unique_ptr<Workspace>> subplans;
    // A body cannot write the carries that it reads. Those that it changes in place are empty.
    std::vector<Tensor> spare_carries;
  };

  Workspace(const Plan& plan, int lanes);

  // Writes all its memory, so that the first run meets no page fault.
  void Touch();

  void SetInput(size_t index, const void* data) { Set(kFirstInputSlot + index, data); }
  void SetOutput(size_t index, void* data) { Set(plan.first_output_slot() + index, data); }
  void SetState(size_t index, void* data) { Set(plan.first_state_slot() + index, data); }

  std::byte* const* slots() const { return slots_.data(); }
  std::byte* scratch(int lane) const {
    return slots_[kScratchSlot] + lane * plan.summary.scratch_bytes;
  }
  int64_t bytes() const { return bytes_; }

  const Plan& plan;
  uint64_t key = 0;
  // The state that the packing stages last ran on.
  std::weak_ptr<StateStore> packed_store;
  uint64_t packed_version = 0;
  Profiler* profiler = nullptr;
  const std::stop_token* stop = nullptr;  // Each run sets it.
  std::vector<Cursor> cursors;            // One for each lane.
  std::vector<Nested> nested;

 private:
  struct Free {
    void operator()(std::byte* memory) const;
  };

  void Set(size_t slot, const void* data) {
    slots_[slot] = static_cast<std::byte*>(const_cast<void*>(data));
  }

  int64_t bytes_;
  std::unique_ptr<std::byte, Free> memory_;
  std::vector<std::byte*> slots_;
};

}  // namespace pullback::internal
