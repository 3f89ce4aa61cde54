#include "base/memory.h"

#include <sys/mman.h>

#include <memory>
#include <new>

namespace pullback::internal {
namespace {

constexpr std::align_val_t kAlignment{64};

}  // namespace

std::byte* AllocateAligned(int64_t bytes) {
  void* const memory = ::operator new(bytes, kAlignment);
#ifdef MADV_HUGEPAGE
  // Huge pages spare a large array most of its page faults and TLB misses. It is only advice.
  constexpr size_t kHugePage = 2 << 20;
  void* start = memory;
  if (size_t room = bytes; std::align(kHugePage, kHugePage, start, room) != nullptr) {
    madvise(start, room / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
  return static_cast<std::byte*>(memory);
}

void FreeAligned(std::byte* memory) { ::operator delete(memory, kAlignment); }

}  // namespace pullback::internal
