#include "cpu/emit/code_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/round_up.h"

namespace pullback::internal::emit {

void CodePages::Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

// The constants hold the user's numbers, so they go on pages of their own that can only be read.
CodePages::CodePages(std::span<MachineCode* const> all) {
  if (all.empty()) return;
  const auto bytes_of = [&](std::string MachineCode::* part) {
    int64_t bytes = 0;
    for (const MachineCode* code : all) bytes += RoundUp(std::ssize(code->*part), kWidestVector);
    return RoundUp(bytes, sysconf(_SC_PAGESIZE));
  };
  const size_t code_bytes = bytes_of(&MachineCode::instructions);
  const size_t bytes = code_bytes + bytes_of(&MachineCode::constants);
  void* const mapped =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw PagesRefused();
  pages_ = {static_cast<std::byte*>(mapped), Unmap{bytes}};

  const auto place = [](std::string& part, std::byte*& next) {
    const std::string taken = std::move(part);
    std::memcpy(next, taken.data(), taken.size());
    return std::exchange(next, next + RoundUp(std::ssize(taken), kWidestVector));
  };
  std::byte* instructions = pages_.get();
  std::byte* constants = pages_.get() + code_bytes;
  for (MachineCode* code : all) {
    code->entry = reinterpret_cast<Entry>(place(code->instructions, instructions));
    code->pool = place(code->constants, constants);
  }
  __builtin___clear_cache(static_cast<char*>(mapped), static_cast<char*>(mapped) + code_bytes);
  if (mprotect(mapped, code_bytes, PROT_READ | PROT_EXEC) != 0 ||
      mprotect(pages_.get() + code_bytes, bytes - code_bytes, PROT_READ) != 0) {
    throw PagesRefused();
  }
}

}  // namespace pullback::internal::emit
