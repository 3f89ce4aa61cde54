#include "runtime/plan_cache.h"

#include <algorithm>

namespace pullback::internal {

PlanCache::Lease PlanCache::Acquire(const PlanKey& key, absl::FunctionRef<Plan()> make) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Entry> entry = FindAndPromote(key);
  std::unique_ptr<Workspace> workspace = entry ? TakeIdle(*entry) : nullptr;
  lock.unlock();
  if (!entry) entry = Insert(key, make());
  if (!workspace) workspace = std::make_unique<Workspace>(entry->plan, lanes_);
  return {*this, std::move(entry), std::move(workspace)};
}

std::shared_ptr<PlanCache::Entry> PlanCache::Insert(const PlanKey& key, Plan plan) {
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<Entry> from_another_thread = FindAndPromote(key)) return from_another_thread;
  entries_.push_front(std::make_shared<Entry>(Entry{{key.begin(), key.end()}, std::move(plan)}));
  by_key_.emplace(entries_.front()->key, entries_.begin());
  bytes_ += entries_.front()->plan.own_bytes;
  Trim();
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

std::unique_ptr<Workspace> PlanCache::TakeIdle(Entry& entry) {
  if (entry.idle.empty()) return nullptr;
  std::unique_ptr<Workspace> workspace = std::move(entry.idle.back());
  entry.idle.pop_back();
  bytes_ -= workspace->bytes();
  return workspace;
}

void PlanCache::Return(Entry& entry, std::unique_ptr<Workspace> workspace) {
  const std::scoped_lock lock(mutex_);
  if (!entry.cached) return;
  bytes_ += workspace->bytes();
  entry.idle.push_back(std::move(workspace));
  Trim();
}

void PlanCache::Trim() {
  while (bytes_ > budget_) {
    Entry& oldest = *entries_.back();
    if (entries_.size() == 1 && oldest.idle.size() <= 1) return;
    if (TakeIdle(oldest) != nullptr) continue;
    bytes_ -= oldest.plan.own_bytes;
    oldest.cached = false;
    by_key_.erase(absl::MakeConstSpan(oldest.key));
    entries_.pop_back();
  }
}

}  // namespace pullback::internal
