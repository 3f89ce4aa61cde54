#include "compiler/plan_memory.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/saturate.h"

namespace pullback::internal {
namespace {

// Best fit, in a range that grows at its end.
class AddressSpace {
 public:
  int64_t Take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, address] = *fit;
      RemoveGap(address, size);
      if (size > bytes) AddGap(address + bytes, size - bytes);
      return address;
    }
    const int64_t address = AbsorbGapBefore(end_);
    end_ = SaturatingAdd(address, bytes);
    return address;
  }

  void Release(int64_t address, int64_t bytes) {
    int64_t end = address + bytes;
    if (const auto next = by_address_.find(end); next != by_address_.end()) {
      const int64_t size = next->second;
      RemoveGap(end, size);
      end += size;
    }
    address = AbsorbGapBefore(address);
    AddGap(address, end - address);
  }

  int64_t end() const { return end_; }

 private:
  void AddGap(int64_t address, int64_t size) {
    by_address_.emplace(address, size);
    by_size_.emplace(size, address);
  }
  void RemoveGap(int64_t address, int64_t size) {
    by_address_.erase(address);
    by_size_.erase({size, address});
  }
  // Takes the gap that ends at `address`, if there is one, and returns where the two begin.
  int64_t AbsorbGapBefore(int64_t address) {
    const auto after = by_address_.lower_bound(address);
    if (after == by_address_.begin()) return address;
    const auto [start, size] = *std::prev(after);
    if (start + size != address) return address;
    RemoveGap(start, size);
    return start;
  }

  std::map<int64_t, int64_t> by_address_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

int64_t Room(int64_t bytes) { return RoundUp(std::max<int64_t>(bytes, 1), kCacheLine); }

// The groups of a stage run side by side, so a buffer lives from one stage to another.
int64_t PlanArena(Loops& loops) {
  std::map<int, std::vector<Buffer*>> events;  // Births at twice the stage, and deaths one later.
  for (Buffer& buffer : loops.buffers) {
    if (buffer.home != Home::kArena || buffer.writers.empty()) continue;
    int first = loops.operations[buffer.writers[0]].stage;
    int last = first;
    for (const std::span<const int> users :
         {std::span<const int>(buffer.writers), std::span<const int>(buffer.readers)}) {
      for (const int user : users) {
        first = std::min(first, loops.operations[user].stage);
        last = std::max(last, loops.operations[user].stage);
      }
    }
    events[2 * first].push_back(&buffer);
    if (!buffer.packed || last < loops.packing_stages) events[2 * last + 1].push_back(&buffer);
  }
  AddressSpace space;
  for (const auto& [time, buffers] : events) {
    for (Buffer* buffer : buffers) {
      const int64_t bytes = Room(buffer->bytes() * buffer->chunks);
      if (time % 2 == 0) {
        buffer->address = space.Take(bytes);
      } else {
        space.Release(buffer->address, bytes);
      }
    }
  }
  return space.end();
}

class ScratchPlanner {
 public:
  ScratchPlanner(Loops& loops, const Group& group) : loops_(loops), group_(group) {}

  int64_t Run() {
    for (const int index : group_.operations) {
      const Operation& operation = loops_.operations[index];
      std::vector<Buffer*> dying;
      for (const int buffer : ScratchDyingAt(loops_, index)) {
        dying.push_back(&loops_.buffers[buffer]);
      }
      for (const Access& access : operation.results()) {
        Buffer& result = loops_.buffers[access.buffer];
        if (result.home == Home::kScratch && result.writers[0] == index) {
          Place(operation, result, dying);
        }
      }
      for (const Buffer* buffer : dying) space_.Release(buffer->address, TileBytes(*buffer));
    }
    return space_.end();
  }

 private:
  int64_t TileBytes(const Buffer& buffer) const {
    return Room(buffer.bytes() / group_.rows * group_.tile_rows);
  }

  // A map overwrites an operand that it is the last to read, whose lines are in L1 already.
  void Place(const Operation& operation, Buffer& result, std::vector<Buffer*>& dying) {
    const auto reusable = std::ranges::find_if(dying, [&](const Buffer* buffer) {
      const auto matches = [&](const Access& operand) {
        return &loops_.buffers[operand.buffer] != buffer || ReadsWhatItWrites(operation, operand);
      };
      return buffer != &result && buffer->dtype == result.dtype && buffer->size == result.size &&
             std::ranges::all_of(operation.operands(), matches);
    });
    if (reusable == dying.end() || operation.kind != Operation::Kind::kMap) {
      result.address = space_.Take(TileBytes(result));
    } else {
      result.address = (*reusable)->address;
      dying.erase(reusable);
    }
  }

  Loops& loops_;
  const Group& group_;
  AddressSpace space_;
};

}  // namespace

void PlanMemory(Loops& loops) {
  loops.arena_bytes = PlanArena(loops);
  for (const Group& group : loops.groups) {
    loops.scratch_bytes = std::max(loops.scratch_bytes, ScratchPlanner(loops, group).Run());
  }
}

}  // namespace pullback::internal
