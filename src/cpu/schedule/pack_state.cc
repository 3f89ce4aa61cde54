#include "cpu/schedule/pack_state.h"

#include <algorithm>

namespace pullback::internal {

void MarkPacking(Loops& loops) {
  const auto commits = [&](int reader) {
    return loops.operations[reader].kind == Operation::Kind::kCommit;
  };
  for (const Operation& operation : loops.operations) {
    const bool copies = operation.kind == Operation::Kind::kMap && operation.is_copy();
    if (!copies && operation.kind != Operation::Kind::kPack) continue;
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

}  // namespace pullback::internal
