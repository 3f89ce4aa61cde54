#include "base/address_space.h"

#include <vector>

#include "base/saturate.h"

namespace pullback::internal {

int64_t AddressSpace::Take(int64_t bytes) {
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

void AddressSpace::Release(int64_t address, int64_t bytes) {
  int64_t end = address + bytes;
  if (const auto next = by_address_.find(end); next != by_address_.end()) {
    const int64_t size = next->second;
    RemoveGap(end, size);
    end += size;
  }
  address = AbsorbGapBefore(address);
  AddGap(address, end - address);
}

void AddressSpace::AddGap(int64_t address, int64_t size) {
  by_address_.emplace(address, size);
  by_size_.emplace(size, address);
}
void AddressSpace::RemoveGap(int64_t address, int64_t size) {
  by_address_.erase(address);
  by_size_.erase({size, address});
}
// Takes the gap that ends at `address`, if there is one, and returns where the two begin.
int64_t AddressSpace::AbsorbGapBefore(int64_t address) {
  const auto after = by_address_.lower_bound(address);
  if (after == by_address_.begin()) return address;
  const auto [start, size] = *std::prev(after);
  if (start + size != address) return address;
  RemoveGap(start, size);
  return start;
}

int64_t PlaceInOneSpace(std::span<const Lifetime> lifetimes) {
  // Births at twice the stage, and deaths one later.
  std::map<int64_t, std::vector<const Lifetime*>> events;
  for (const Lifetime& life : lifetimes) {
    events[int64_t{2} * life.first].push_back(&life);
    events[int64_t{2} * life.last + 1].push_back(&life);
  }
  AddressSpace space;
  for (const auto& [time, lives] : events) {
    for (const Lifetime* life : lives) {
      if (time % 2 == 0) {
        *life->address = space.Take(life->bytes);
      } else {
        space.Release(*life->address, life->bytes);
      }
    }
  }
  return space.end();
}

}  // namespace pullback::internal
