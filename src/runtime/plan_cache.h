#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "cpu/executor/run_memory.h"

namespace pullback::internal {

// Everything about a run's arrays that a plan depends on.
using PlanKey = absl::InlinedVector<int64_t, 128>;

// A program's plans, and the idle memory that they share, within a budget of bytes. Plans take at
// most half of it, and a run that needs more than the other half still keeps what it needs. It is
// thread-safe.
class PlanCache {
  struct Entry;

 public:
  // A workspace and its memory, lent for one run.
  class Lease {
   public:
    Lease(PlanCache& cache, std::shared_ptr<Entry> entry, std::unique_ptr<Workspace> workspace,
          std::unique_ptr<RunMemory> memory)
        : cache_(cache),
          entry_(std::move(entry)),
          workspace_(std::move(workspace)),
          memory_(std::move(memory)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { cache_.Return(*entry_, std::move(workspace_), std::move(memory_)); }

    Workspace& workspace() const { return *workspace_; }
    RunMemory& memory() const { return *memory_; }
    // It outlives the lease, and the plan's place in the cache.
    std::shared_ptr<const Plan> plan() const { return {entry_, &entry_->plan}; }

   private:
    PlanCache& cache_;
    std::shared_ptr<Entry> entry_;  // Keeps the plan alive if the cache drops it meanwhile.
    std::unique_ptr<Workspace> workspace_;
    std::unique_ptr<RunMemory> memory_;
  };

  PlanCache(int64_t budget, int lanes) : budget_(budget), lanes_(lanes) {}

  int lanes() const { return lanes_; }

  // Unless there is a plan for `key`, calls `make` outside the lock, with the latest plan or null.
  Lease Acquire(const PlanKey& key, absl::FunctionRef<Plan(const Plan* latest)> make);
  std::shared_ptr<Entry> Insert(const PlanKey& key, Plan plan);

 private:
  struct Entry {
    std::vector<int64_t> key;
    Plan plan;
    int64_t bytes;
    std::vector<std::unique_ptr<Workspace>> idle;
    bool cached = true;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  // These five need the lock.
  std::shared_ptr<Entry> FindAndPromote(const PlanKey& key);
  std::unique_ptr<Workspace> TakeIdleWorkspace(Entry& entry);
  std::unique_ptr<RunMemory> TakeIdleMemory();
  void TrimPlans();
  void TrimMemory();

  void Return(Entry& entry, std::unique_ptr<Workspace> workspace,
              std::unique_ptr<RunMemory> memory);

  const int64_t budget_;
  const int lanes_;
  std::mutex mutex_;
  Entries entries_;  // The most recently used first.
  absl::flat_hash_map<absl::Span<const int64_t>, Entries::iterator> by_key_;
  int64_t plan_bytes_ = 0;
  std::vector<std::unique_ptr<RunMemory>> idle_memory_;  // The most recently used last.
  int64_t memory_bytes_ = 0;
};

}  // namespace pullback::internal
