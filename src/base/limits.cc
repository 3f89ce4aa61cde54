#include "base/limits.h"

#include <unistd.h>

#include "base/error.h"

namespace pullback {

int64_t PhysicalMemory() {
  static const int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

namespace internal {

void FailAtLimit(std::string_view what, std::string_view field, int64_t limit) {
  throw Error(Text(what, ": the limit \"", field, "\" is ", limit),
              absl::StatusCode::kResourceExhausted);
}

void RequireMemory(std::string_view what, int64_t bytes, const Limits& limits) {
  if (bytes > limits.memory_bytes) {
    FailAtLimit(Text(what, " need ", bytes, " bytes"), "memory_bytes", limits.memory_bytes);
  }
}

}  // namespace internal
}  // namespace pullback
