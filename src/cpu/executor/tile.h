#pragma once

#include <span>

#include "cpu/executor/workspace.h"

namespace pullback::internal {

// Some rows of a pass.
struct Tile {
  // `steps` is the first row, or for a partial result the chunk.
  std::byte* Locate(const Address& address, int64_t steps) const {
    std::byte* base = address.slot == kScratchSlot ? scratch : workspace.slots()[address.slot];
    return base + address.offset + steps * address.per_row;
  }

  Workspace& workspace;
  std::byte* scratch;
  int64_t row;
  int64_t rows;
  int64_t chunk;
  bool continues_chunk;
};

inline emit::Invocation InvocationOf(const Emitted& emitted, const Tile& tile) {
  return {.slots = tile.workspace.slots(),
          .scratch = tile.scratch,
          .locals = tile.scratch + emitted.locals,
          .frame = tile.scratch + emitted.frame,
          .row = tile.row,
          .rows = tile.rows,
          .chunk = tile.chunk,
          .accumulates = static_cast<int64_t>(tile.continues_chunk),
          .stop = tile.workspace.stop};
}

// Throws Error.
void RunTile(std::span<const Instruction> instructions, const Tile& tile);

}  // namespace pullback::internal
