#pragma once

#include <cstddef>
#include <cstdint>

namespace pullback::internal {

// Uninitialized memory that starts on a cache line, which is also the widest vector. Throws
// std::bad_alloc.
std::byte* AllocateAligned(int64_t bytes);
void FreeAligned(std::byte* memory);

}  // namespace pullback::internal
