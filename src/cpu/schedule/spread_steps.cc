#include "cpu/schedule/spread_steps.h"

#include "absl/container/flat_hash_set.h"

namespace pullback::internal {
namespace {

// Whether each tile goes through its own part of a large array that outlasts the group.
bool Streams(const Loops& loops, const Operation& operation, const Access& access) {
  const Buffer& buffer = loops.buffers[access.buffer];
  return (operation.kind == Operation::Kind::kMap || operation.is_copy()) &&
         buffer.home != Home::kScratch && access.strides[operation.split] != 0 &&
         std::min(ElementCount(operation.loops), buffer.size) * SizeOf(buffer.dtype) >=
             kSmallestSpreadBytes;
}

}  // namespace

void SpreadSteps(Loops& loops) {
  absl::flat_hash_set<int> buffers;
  absl::flat_hash_set<int> groups;
  int64_t bytes = 0;
  for (const Operation& operation : loops.operations) {
    for (const Access& access : operation.arrays) {
      if (!Streams(loops, operation, access)) continue;
      if (buffers.insert(access.buffer).second) bytes += loops.buffers[access.buffer].bytes();
      groups.insert(operation.group);
    }
  }
  if (bytes < kSmallestSpreadStepBytes) return;
  for (const int index : groups) {
    Group& group = loops.groups[index];
    if (group.repeats == 1) group.nanoseconds += kNanosecondsWorthSharing;
  }
}

}  // namespace pullback::internal
