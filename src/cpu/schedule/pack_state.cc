#include "cpu/schedule/pack_state.h"

#include <algorithm>

#include "cpu/lower/lower_large_matmul.h"

namespace pullback::internal {
namespace {

// Larger 16-bit tensors are widened in each run, unless that is only a step to another form.
bool IsKeptWide(const Loops& loops, const Operation& cast) {
  if (cast.computes != Primitive::kCast) return false;
  const Buffer& wide = loops.buffers[cast.arrays[0].buffer];
  const auto packs = [&](int reader) {
    return loops.operations[reader].kind == Operation::Kind::kPack;
  };
  return IsHalfWidth(loops.buffers[cast.arrays[1].buffer].dtype) && wide.writers.size() == 1 &&
         (wide.size <= kMostElementsKeptWide || std::ranges::any_of(wide.readers, packs));
}

}  // namespace

void MarkPacking(Loops& loops) {
  const auto commits = [&](int reader) {
    return loops.operations[reader].kind == Operation::Kind::kCommit;
  };
  for (const Operation& operation : loops.operations) {
    const bool copies = operation.kind == Operation::Kind::kMap && operation.is_copy();
    if (!copies && operation.kind != Operation::Kind::kPack && !IsKeptWide(loops, operation)) {
      continue;
    }
    const Buffer& source = loops.buffers[operation.arrays[1].buffer];
    Buffer& copy = loops.buffers[operation.arrays[0].buffer];
    const bool steady = source.packed || (source.home == Home::kState && source.writers.empty());
    copy.packed = steady && copy.home == Home::kArena && !copy.is_shared() &&
                  (!copies || copy.size <= source.size) &&
                  std::ranges::none_of(copy.readers, commits);
  }
}

void PackFirst(Loops& loops) {
  for (Operation& operation : loops.operations) {
    if (!loops.buffers[operation.arrays[0].buffer].packed) continue;
    const Buffer& source = loops.buffers[operation.arrays[1].buffer];
    operation.stage = source.packed ? loops.operations[source.writers[0]].stage + 1 : 0;
    loops.packing_stages = std::max(loops.packing_stages, operation.stage + 1);
  }
  for (Operation& operation : loops.operations) {
    if (!loops.buffers[operation.arrays[0].buffer].packed) operation.stage += loops.packing_stages;
  }
}

bool OutlastsTheRun(const Loops& loops, const Buffer& buffer) {
  return buffer.packed && buffer.home == Home::kArena &&
         std::ranges::any_of(buffer.readers, [&](int reader) {
           return loops.operations[reader].stage >= loops.packing_stages;
         });
}

Packed DescribePacked(const Loops& loops, const Buffer& buffer) {
  Packed packed = {.bytes = buffer.bytes()};
  const auto append = [&](std::span<const int64_t> numbers) {
    packed.recipe.push_back(std::ssize(numbers));
    packed.recipe.insert(packed.recipe.end(), numbers.begin(), numbers.end());
  };
  const Buffer* made = &buffer;
  while (made->packed) {
    const Operation& operation = loops.operations[made->writers[0]];
    packed.recipe.push_back(reinterpret_cast<intptr_t>(operation.kernel));
    append(operation.parameters);
    append(operation.loops);
    for (const Access& access : operation.arrays) {
      packed.recipe.push_back(access.offset);
      append(access.strides);
    }
    made = &loops.buffers[operation.arrays[1].buffer];
  }
  packed.state = made->index;
  return packed;
}

}  // namespace pullback::internal
