#include "cpu/loops.h"

#include <algorithm>

#include "base/index_map.h"
#include "base/strided.h"

namespace pullback::internal {

std::vector<int64_t> UnrolledOffsets(const Access& access, const Extents& unrolled) {
  return OffsetsOf({access.offset,
                    unrolled,
                    {access.strides.end() - std::ssize(unrolled), access.strides.end()}});
}

bool IsRowwise(const Loops& loops, const Operation& operation, const Access& access) {
  const Buffer& buffer = loops.buffers[access.buffer];
  if (buffer.partial) return false;
  if (operation.rows() == 1) return true;
  const int64_t row_size = access.strides[operation.split];
  if (row_size * operation.rows() != buffer.size) return false;
  Extents one_row = operation.loops;
  one_row[operation.split] = 1;
  const auto [low, high] = RangeOf(one_row, access.strides);
  return access.offset + low >= 0 && access.offset + high + access.reach < row_size;
}

absl::InlinedVector<int, 4> ScratchDyingAt(const Loops& loops, int operation) {
  absl::InlinedVector<int, 4> dying;
  for (const Access& access : loops.operations[operation].arrays) {
    const Buffer& buffer = loops.buffers[access.buffer];
    if (buffer.home != Home::kScratch || std::ranges::count(dying, access.buffer) > 0) continue;
    if ((buffer.readers.empty() ? buffer.writers.back() : buffer.readers.back()) == operation) {
      dying.push_back(access.buffer);
    }
  }
  return dying;
}

bool ReadsWhatItWrites(const Operation& operation, const Access& operand) {
  const Access& result = operation.arrays[0];
  return operation.kind == Operation::Kind::kMap && operand.offset == result.offset &&
         operand.strides == result.strides;
}

}  // namespace pullback::internal
