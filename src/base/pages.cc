#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "base/saturate.h"

namespace pullback::internal {

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::Resize(int64_t bytes) {
  // Huge pages spare a large array most of its page faults and TLB misses. Linux aligns a mapping
  // for them if its size is a multiple of theirs.
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t unit = bytes >= kHugePage ? kHugePage : sysconf(_SC_PAGESIZE);
  bytes = SaturatingAdd(std::max<int64_t>(bytes, 1), unit - 1) / unit * unit;
  if (bytes == size_) return;
  void* const mapped = data_ == nullptr ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                        : mremap(data_, size_, bytes, MREMAP_MAYMOVE);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  if (unit == kHugePage) madvise(mapped, bytes, MADV_HUGEPAGE);
  data_ = static_cast<std::byte*>(mapped);
  size_ = bytes;
}

}  // namespace pullback::internal
