#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "base/pages.h"
#include "cpu/executor/workspace.h"
#include "graph/state_store.h"

namespace pullback::internal {

// The working memory and the packed state of one run at a time, by any of a program's plans. The
// latest run is that of the workspace which it has furnished last.
class RunMemory {
 public:
  // Makes room for the workspace, and gives it its addresses. Throws std::bad_alloc.
  void Furnish(Workspace& workspace);
  // Writes all of it, so that the first run meets no page fault.
  void Touch();
  // Gives up what the latest run did not need, until it takes no more than this.
  void ShrinkTo(int64_t most_bytes);

  // Whether what the latest run reads is packed from `store` as it is now.
  bool IsPackedFrom(StateStore& store);
  void NotePackedFrom(const StateStore& store);

  int64_t bytes() const { return working_.size() + packed_bytes_; }
  int64_t needed_bytes() const { return needed_working_bytes_ + needed_packed_bytes_; }

 private:
  // The copies that a plan was the first to need lie together, on huge pages if they are large.
  struct Block {
    Pages pages;
    uint64_t last_run = 0;
  };
  struct Copy {
    Block* block;
    std::byte* data;
    std::optional<uint64_t> version;  // Of the store, when it was packed.
  };

  void AddMissingCopies(const Plan& plan);

  Pages working_;
  std::list<Block> blocks_;
  absl::node_hash_map<Packed, Copy> copies_;
  std::weak_ptr<StateStore> store_;
  int64_t packed_bytes_ = 0;

  uint64_t latest_run_ = 0;
  std::vector<Copy*> needed_copies_;
  int64_t needed_working_bytes_ = 0;
  int64_t needed_packed_bytes_ = 0;
};

}  // namespace pullback::internal
