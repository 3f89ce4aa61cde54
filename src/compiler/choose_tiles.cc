#include "compiler/choose_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace pullback::internal {
namespace {

// A call costs about as much as a pass over 500 bytes, so this much makes it a small share. Larger
// tiles gain nothing more and leave L1.
constexpr double kBytesPerCall = 4096;
constexpr double kNanosecondsPerChunk = 10'000;
constexpr double kMostChunks = 4096;
// Writing a chunk's partial results and combining them, which often crosses between cores.
constexpr double kNanosecondsPerPartialByte = 0.1;
constexpr double kLargestShareForPartials = 0.03;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The bytes of an operation's largest array that moves with its rows.
double StreamedBytes(const Loops& loops, const Operation& operation) {
  int64_t most = 1;
  for (const Access& access : operation.arrays) {
    if (access.strides[operation.split] == 0) continue;
    int64_t bytes = SizeOf(loops.buffers[access.buffer].dtype);
    for (size_t loop = 0; loop < operation.loops.size(); ++loop) {
      if (access.strides[loop] != 0) bytes *= operation.loops[loop];
    }
    most = std::max(most, bytes + access.reach * operation.rows());
  }
  return static_cast<double>(most);
}

int64_t WantedChunks(const Loops& loops, const Group& group) {
  if (group.nanoseconds < kNanosecondsWorthSharing) return 1;
  double chunks = std::min(group.nanoseconds / kNanosecondsPerChunk, kMostChunks);
  for (double partial_bytes = 0; const int index : group.operations) {
    const Buffer& result = loops.buffers[loops.operations[index].arrays[0].buffer];
    if (!result.partial) continue;
    partial_bytes += static_cast<double>(result.bytes());
    chunks = std::min(chunks, kLargestShareForPartials * group.nanoseconds /
                                  (kNanosecondsPerPartialByte * partial_bytes));
  }
  // A power of two divides evenly among the usual numbers of cores.
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(chunks, 2.0))));
}

void ChooseTile(const Loops& loops, Group& group) {
  double bytes = 0;
  int64_t fewest = 1;
  for (const int index : group.operations) {
    const Operation& operation = loops.operations[index];
    bytes += StreamedBytes(loops, operation);
    fewest = std::max(fewest, DivideUp(operation.fewest_rows, operation.rows() / group.rows));
  }
  const int64_t chunks = WantedChunks(loops, group);
  const int64_t most_tiles = std::max<int64_t>(group.rows / fewest, 1);
  int64_t tiles =
      std::llround(bytes / static_cast<double>(group.operations.size()) / kBytesPerCall);
  tiles = std::clamp<int64_t>(std::max(tiles, chunks), 1, most_tiles);
  if (chunks > 1 && tiles > 1)
    tiles -= tiles % std::min<int64_t>(chunks, std::bit_floor<uint64_t>(tiles));
  group.tile_rows = DivideUp(group.rows, tiles);
  // Whole vectors, where rows are single elements.
  for (const int64_t multiple : {64, 16}) {
    if (group.tile_rows >= 2 * multiple) group.tile_rows = RoundUp(group.tile_rows, multiple);
  }
  group.tile_rows = std::min(group.tile_rows, group.rows);
  group.chunks = std::min(chunks, group.tiles());
}

}  // namespace

void ChooseTiles(Loops& loops) {
  for (Group& group : loops.groups) {
    if (group.operations.empty()) continue;
    ChooseTile(loops, group);
    for (const int index : group.operations) {
      Buffer& result = loops.buffers[loops.operations[index].arrays[0].buffer];
      if (result.partial)
        loops.operations[result.readers[0]].loops[1] = result.chunks = group.chunks;
    }
  }
}

}  // namespace pullback::internal
