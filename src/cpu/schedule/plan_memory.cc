#include "cpu/schedule/plan_memory.h"

#include <algorithm>
#include <limits>

#include "base/address_space.h"
#include "cpu/schedule/pack_state.h"

namespace pullback::internal {
namespace {

int64_t Room(int64_t bytes) { return RoundUp(std::max<int64_t>(bytes, 1), kCacheLine); }

// The groups of a stage run side by side, so a buffer lives from one stage to another.
int64_t PlanArena(Loops& loops) {
  constexpr int kForever = std::numeric_limits<int>::max();
  std::vector<Lifetime> lifetimes(loops.buffers.size(), {kForever, -1});
  for (int id = 0; Buffer & buffer : loops.buffers) {
    const int owner = buffer.is_shared() ? buffer.first_sharer : id;
    ++id;
    if (buffer.home != Home::kArena || OutlastsTheRun(loops, buffer)) continue;
    auto& [first, last, bytes, address] = lifetimes[owner];
    for (const std::span<const int> users :
         {std::span<const int>(buffer.writers), std::span<const int>(buffer.readers)}) {
      for (const int user : users) {
        first = std::min(first, loops.operations[user].stage);
        last = std::max(last, loops.operations[user].stage);
      }
    }
    bytes = Room(buffer.bytes() * buffer.chunks);
    address = &loops.buffers[owner].address;
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.last < 0; });
  const int64_t bytes = PlaceInOneSpace(lifetimes);
  for (Buffer& buffer : loops.buffers) {
    if (buffer.is_shared()) buffer.address = loops.buffers[buffer.first_sharer].address;
  }
  return bytes;
}

class ScratchPlanner {
 public:
  ScratchPlanner(Loops& loops, const Group& group) : loops_(loops), group_(group) {}

  int64_t Run() {
    std::vector<Buffer*> dying;
    for (const int index : group_.operations) {
      const Operation& operation = loops_.operations[index];
      for (const int buffer : ScratchDyingAt(loops_, index)) {
        dying.push_back(&loops_.buffers[buffer]);
      }
      for (const Access& access : operation.results()) {
        Buffer& result = loops_.buffers[access.buffer];
        if (result.home == Home::kScratch && result.writers[0] == index) {
          Place(operation, result, dying);
        }
      }
      // The members of a nest run all at once.
      if (operation.nest >= 0 && loops_.nests[operation.nest].members.back().operation != index) {
        continue;
      }
      for (const Buffer* buffer : dying) space_.Release(buffer->address, TileBytes(*buffer));
      dying.clear();
    }
    return space_.end();
  }

 private:
  int64_t TileBytes(const Buffer& buffer) const {
    return Room(buffer.working ? buffer.bytes() : buffer.bytes() / group_.rows * group_.tile_rows);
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
    if (reusable == dying.end() || operation.kind != Operation::Kind::kMap || operation.nest >= 0) {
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
