#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "cpu/emit/machine_code.h"

namespace pullback::internal::emit {

// The system does not let this process run code that it has made.
struct PagesRefused : std::exception {};

// The memory that machine code runs from. It is written first, and only then made executable in
// place of writable.
class CodePages {
 public:
  CodePages() = default;
  // Gives each of them its entry. Throws PagesRefused.
  explicit CodePages(std::span<MachineCode* const> all);

  size_t bytes() const { return pages_ ? pages_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    void operator()(std::byte* pages) const;
    size_t bytes;
  };

  std::unique_ptr<std::byte, Unmap> pages_;
};

}  // namespace pullback::internal::emit
