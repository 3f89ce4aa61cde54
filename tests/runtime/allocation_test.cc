#include <atomic>
#include <cstdlib>
#include <new>

#include "support/classifier.h"

namespace {

std::atomic<int64_t> allocations = 0;  // NOLINT(*-non-const-global-variables)

void* Allocate(size_t size, size_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) throw std::bad_alloc();
  return memory;
}

}  // namespace

// These replace the allocator for the whole test program, the library included.
// NOLINTBEGIN(*-no-malloc)
void* operator new(size_t size) { return Allocate(size, alignof(std::max_align_t)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return Allocate(size, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc)

namespace pullback {
namespace {

TEST(Allocation, ARepeatedRunMakesNone) {
  const Classifier model;
  for (const int threads : {0, 1, 2}) {
    const Program program = Ok(Compile(model.graph, {model.step}, {.threads = threads}));
    float loss = 0;
    const auto run = [&] {
      return program.RunInto({{"x", model.images}, {"labels", model.labels}}, {&loss}).ok();
    };
    const int64_t at_first = allocations;
    ASSERT_TRUE(run());
    const int64_t after_planning = allocations;
    ASSERT_GT(after_planning, at_first);
    for (int i = 0; i < 20; ++i) ASSERT_TRUE(run());
    EXPECT_EQ(allocations, after_planning) << threads << " threads";
  }
}

}  // namespace
}  // namespace pullback
