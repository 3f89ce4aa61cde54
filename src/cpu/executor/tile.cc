#include "cpu/executor/tile.h"

#include "base/error.h"
#include "cpu/executor/callouts.h"

namespace pullback::internal {
namespace {

// Runs the outer loops from `depth` on around the kernel.
bool RunNest(const Instruction& instruction, size_t depth, int64_t tile_iterations,
             KernelCall call) {
  const OuterLoop& loop = instruction.outer_loops[depth];
  const int64_t loops_within =
      std::ssize(instruction.outer_loops) - static_cast<int64_t>(depth) - 1;
  const int64_t extent = instruction.split == -1 - loops_within ? tile_iterations : loop.extent;
  for (int64_t i = 0; i < extent; ++i) {
    if (!(loops_within == 0 ? instruction.kernel(call)
                            : RunNest(instruction, depth + 1, tile_iterations, call))) {
      return false;
    }
    call.accumulate |= loop.byte_strides[0] == 0;
    for (int array = 0; array < instruction.array_count; ++array) {
      call.data[array] = static_cast<std::byte*>(call.data[array]) + loop.byte_strides[array];
    }
  }
  return true;
}

void RunEmitted(const Emitted& emitted, const Tile& tile) {
  emit::Invocation invocation = InvocationOf(emitted, tile);
  std::array<std::byte*, 1 + kMostBases> slots;  // NOLINT(*-member-init)
  for (size_t slot = kScratchSlot; const Address& base : emitted.bases) {
    slots[++slot] = tile.Locate(base, 0);
  }
  if (!emitted.bases.empty()) invocation.slots = slots.data();
  emitted.code->Run(invocation);
}

[[noreturn, gnu::noinline]] void Refuse(const Instruction& instruction) {
  Error error(instruction.failure);
  error.place = instruction.origin->ToString();
  throw error;
}

}  // namespace

void RunTile(std::span<const Instruction> instructions, const Tile& tile) {
  KernelCall call;  // NOLINT(*-member-init): each instruction sets what its kernel reads.
  for (const Instruction& instruction : instructions) {
    if (instruction.kernel == nullptr) {
      instruction.emitted ? RunEmitted(*instruction.emitted, tile) : RunCallout(instruction, tile);
      continue;
    }
    const int64_t iterations = tile.rows * instruction.iterations_per_row;
    call.layout = &instruction.layout;
    call.extent = instruction.extent;
    if (instruction.split >= 0) call.extent[instruction.split] = iterations;
    call.first = tile.row * instruction.iterations_per_row;
    call.accumulate = instruction.partial && tile.continues_chunk;
    call.data[0] =
        tile.Locate(instruction.addresses[0], instruction.partial ? tile.chunk : tile.row);
    for (int array = 1; array < instruction.array_count; ++array) {
      call.data[array] = tile.Locate(instruction.addresses[array], tile.row);
    }
    const bool done = instruction.outer_loops.empty() ? instruction.kernel(call)
                                                      : RunNest(instruction, 0, iterations, call);
    if (!done) Refuse(instruction);
  }
}

}  // namespace pullback::internal
