#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/saturate.h"
#include "cpu/plan_size.h"

namespace pullback::internal {

PlanCache::Lease PlanCache::Acquire(const PlanKey& key,
                                    absl::FunctionRef<Plan(const Plan* latest)> make) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Entry> entry = FindAndPromote(key);
  if (!entry) {
    const std::shared_ptr<Entry> latest = entries_.empty() ? nullptr : entries_.front();
    lock.unlock();
    entry = Insert(key, make(latest ? &latest->plan : nullptr));
    lock.lock();
  }
  std::unique_ptr<Workspace> workspace = TakeIdleWorkspace(*entry);
  std::unique_ptr<RunMemory> memory = TakeIdleMemory();
  lock.unlock();
  if (!workspace) workspace = std::make_unique<Workspace>(entry->plan, lanes_);
  if (!memory) memory = std::make_unique<RunMemory>();
  memory->Furnish(*workspace);
  return {*this, std::move(entry), std::move(workspace), std::move(memory)};
}

std::shared_ptr<PlanCache::Entry> PlanCache::Insert(const PlanKey& key, Plan plan) {
  const auto bytes = SizeOf(plan) + static_cast<int64_t>(key.size() * sizeof(int64_t));
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<Entry> from_another_thread = FindAndPromote(key)) return from_another_thread;
  entries_.push_front(
      std::make_shared<Entry>(Entry{{key.begin(), key.end()}, std::move(plan), bytes}));
  by_key_.emplace(entries_.front()->key, entries_.begin());
  plan_bytes_ += bytes;
  TrimPlans();
  return entries_.front();
}

std::shared_ptr<PlanCache::Entry> PlanCache::FindAndPromote(const PlanKey& key) {
  if (entries_.empty() || !std::ranges::equal(entries_.front()->key, key)) {
    const auto found = by_key_.find(absl::MakeConstSpan(key));
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  return entries_.front();
}

std::unique_ptr<Workspace> PlanCache::TakeIdleWorkspace(Entry& entry) {
  if (entry.idle.empty()) return nullptr;
  std::unique_ptr<Workspace> workspace = std::move(entry.idle.back());
  entry.idle.pop_back();
  plan_bytes_ -= workspace->own_bytes();
  return workspace;
}

std::unique_ptr<RunMemory> PlanCache::TakeIdleMemory() {
  if (idle_memory_.empty()) return nullptr;
  std::unique_ptr<RunMemory> memory = std::move(idle_memory_.back());
  idle_memory_.pop_back();
  memory_bytes_ -= memory->bytes();
  return memory;
}

void PlanCache::Return(Entry& entry, std::unique_ptr<Workspace> workspace,
                       std::unique_ptr<RunMemory> memory) {
  const std::scoped_lock lock(mutex_);
  if (entry.cached) {
    plan_bytes_ += workspace->own_bytes();
    entry.idle.push_back(std::move(workspace));
    TrimPlans();
  }
  memory_bytes_ += memory->bytes();
  idle_memory_.push_back(std::move(memory));
  TrimMemory();
}

void PlanCache::TrimPlans() {
  while (plan_bytes_ > budget_ / 2) {
    Entry& oldest = *entries_.back();
    if (entries_.size() == 1 && oldest.idle.size() <= 1) return;
    if (TakeIdleWorkspace(oldest) != nullptr) continue;
    plan_bytes_ -= oldest.bytes;
    oldest.cached = false;
    by_key_.erase(absl::MakeConstSpan(oldest.key));
    entries_.pop_back();
  }
}

void PlanCache::TrimMemory() {
  RunMemory& latest = *idle_memory_.back();
  const int64_t most =
      std::max(budget_, SaturatingAdd(latest.needed_bytes(), budget_ / 2)) - plan_bytes_;
  while (memory_bytes_ > most && idle_memory_.size() > 1) {
    memory_bytes_ -= idle_memory_.front()->bytes();
    idle_memory_.erase(idle_memory_.begin());
  }
  if (memory_bytes_ <= most) return;
  latest.ShrinkTo(most);
  memory_bytes_ = latest.bytes();
}

}  // namespace pullback::internal
