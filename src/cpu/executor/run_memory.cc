#include "cpu/executor/run_memory.h"

#include <algorithm>
#include <cstring>

#include "base/round_up.h"
#include "cpu/machine.h"

namespace pullback::internal {

void RunMemory::Furnish(Workspace& workspace) {
  if (workspace.working_bytes() > working_.size() || working_.data() == nullptr) {
    working_.Resize(workspace.working_bytes());
  }
  workspace.Place(working_.data());
  needed_working_bytes_ = workspace.working_bytes();
  needed_packed_bytes_ = 0;
  needed_copies_.clear();
  ++latest_run_;
  for (int slot = workspace.plan.first_packed_slot();
       const Packed& packed : workspace.plan.packed) {
    auto known = copies_.find(packed);
    if (known == copies_.end()) {
      AddMissingCopies(workspace.plan);
      known = copies_.find(packed);
    }
    Copy& copy = known->second;
    needed_copies_.push_back(&copy);
    workspace.Set(slot++, copy.data);
    if (std::exchange(copy.block->last_run, latest_run_) != latest_run_) {
      needed_packed_bytes_ += copy.block->pages.size();
    }
  }
}

void RunMemory::AddMissingCopies(const Plan& plan) {
  absl::node_hash_map<Packed, int64_t> offsets;
  int64_t bytes = 0;
  for (const Packed& packed : plan.packed) {
    if (!copies_.contains(packed) && offsets.emplace(packed, bytes).second) {
      bytes += RoundUp(packed.bytes, kCacheLine);
    }
  }
  Block& block = blocks_.emplace_back();
  block.pages.Resize(bytes);
  packed_bytes_ += block.pages.size();
  for (const auto& [packed, offset] : offsets) {
    copies_.emplace(packed, Copy{&block, block.pages.data() + offset});
  }
}

void RunMemory::Touch() {
  std::memset(working_.data(), 0, working_.size());
  for (const Block& block : blocks_) std::memset(block.pages.data(), 0, block.pages.size());
  store_.reset();
}

// Faulting pages in again costs less than packing them again, so working memory goes first.
void RunMemory::ShrinkTo(int64_t most_bytes) {
  if (bytes() <= most_bytes) return;
  working_.Resize(std::max(needed_working_bytes_, most_bytes - packed_bytes_));
  while (packed_bytes_ > std::max(needed_packed_bytes_, most_bytes - needed_working_bytes_)) {
    const auto oldest = std::ranges::min_element(blocks_, {}, &Block::last_run);
    absl::erase_if(copies_, [&](const auto& entry) { return entry.second.block == &*oldest; });
    packed_bytes_ -= oldest->pages.size();
    blocks_.erase(oldest);
  }
}

bool RunMemory::IsPackedFrom(StateStore& store) {
  if (needed_copies_.empty()) return true;
  if (store_.lock().get() != &store) {
    for (auto& [packed, copy] : copies_) copy.version.reset();
    store_ = store.weak_from_this();
  }
  const uint64_t version = store.version;
  return std::ranges::all_of(needed_copies_,
                             [&](const Copy* copy) { return copy->version == version; });
}

void RunMemory::NotePackedFrom(const StateStore& store) {
  for (Copy* copy : needed_copies_) copy->version = store.version;
}

}  // namespace pullback::internal
