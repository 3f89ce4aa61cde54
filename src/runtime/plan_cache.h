#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "cpu/executor/workspace.h"

namespace pullback::internal {

// Everything about a run's arrays that a plan depends on.
using PlanKey = absl::InlinedVector<int64_t, 128>;

// A program's plans and their idle workspaces, within a budget of bytes. It is thread-safe.
class PlanCache {
  struct Entry;

 public:
  // A workspace, lent for one run.
  class Lease {
   public:
    Lease(PlanCache& cache, std::shared_ptr<Entry> entry, std::unique_ptr<Workspace> workspace)
        : cache_(cache), entry_(std::move(entry)), workspace_(std::move(workspace)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { cache_.Return(*entry_, std::move(workspace_)); }

    Workspace& workspace() const { return *workspace_; }
    // It outlives the lease, and the plan's place in the cache.
    std::shared_ptr<const Plan> plan() const { return {entry_, &entry_->plan}; }

   private:
    PlanCache& cache_;
    std::shared_ptr<Entry> entry_;  // Keeps the plan alive if the cache drops it meanwhile.
    std::unique_ptr<Workspace> workspace_;
  };

  PlanCache(int64_t budget, int lanes) : budget_(budget), lanes_(lanes) {}

  // Calls `make`, outside the lock, unless there is a plan for `key`.
  Lease Acquire(const PlanKey& key, absl::FunctionRef<Plan()> make);
  std::shared_ptr<Entry> Insert(const PlanKey& key, Plan plan);

 private:
  struct Entry {
    std::vector<int64_t> key;
    Plan plan;
    std::vector<std::unique_ptr<Workspace>> idle;
    bool cached = true;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  // These three need the lock.
  std::shared_ptr<Entry> FindAndPromote(const PlanKey& key);
  std::unique_ptr<Workspace> TakeIdle(Entry& entry);
  void Trim();

  void Return(Entry& entry, std::unique_ptr<Workspace> workspace);

  const int64_t budget_;
  const int lanes_;
  std::mutex mutex_;
  Entries entries_;  // The most recently used first.
  absl::flat_hash_map<absl::Span<const int64_t>, Entries::iterator> by_key_;
  int64_t bytes_ = 0;
};

}  // namespace pullback::internal
