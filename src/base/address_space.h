#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>

namespace pullback::internal {

// Best fit, in a range that grows at its end.
class AddressSpace {
 public:
  int64_t Take(int64_t bytes);
  void Release(int64_t address, int64_t bytes);
  int64_t end() const { return end_; }

 private:
  void AddGap(int64_t address, int64_t size);
  void RemoveGap(int64_t address, int64_t size);
  int64_t AbsorbGapBefore(int64_t address);

  std::map<int64_t, int64_t> by_address_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

// An array that is needed from one stage through another.
struct Lifetime {
  int first;
  int last;
  int64_t bytes;
  int64_t* address;
};

// Sets each address, so that only arrays whose lives do not overlap share memory, and returns the
// bytes that they take together.
int64_t PlaceInOneSpace(std::span<const Lifetime> lifetimes);

}  // namespace pullback::internal
