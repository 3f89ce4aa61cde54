#pragma once

#include <cstddef>
#include <cstdint>

namespace pullback::internal {

// Memory straight from the system. It starts as zeros, and goes back as soon as it is given up,
// which the heap does not promise.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  // Keeps the pages that remain, so that they need not be faulted in again, but may move them. The
  // size is rounded up. Throws std::bad_alloc.
  void Resize(int64_t bytes);

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace pullback::internal
