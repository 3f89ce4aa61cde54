#include "cpu/lower/overwrite_operands.h"

#include <algorithm>

#include "codegen/outline_small.h"

namespace pullback::internal {
namespace {

// Machine code that overwrites an argument cannot start again, and so cannot be hopeful. That is
// not worth saving one copy of what a kernel has only just computed.
bool IsWorthTaking(const Loops& loops, const Operation& operation, const Buffer& old) {
  return codegen::OutlinedBody(*operation.node) == nullptr || old.is_shared() ||
         std::ranges::all_of(old.writers, [&](int index) {
           const Operation& writer = loops.operations[index];
           return writer.kind == Operation::Kind::kCallout;
         });
}

}  // namespace

void OverwriteOperands(Loops& loops, std::span<const Offer> offers,
                       const absl::flat_hash_set<int>& own_inputs,
                       const absl::flat_hash_set<int>& kept) {
  for (const auto [index, operand, result] : offers) {
    const Operation& operation = loops.operations[index];
    const int id = operation.arrays[operand].buffer;
    Buffer& old = loops.buffers[id];
    Buffer& made = loops.buffers[operation.arrays[result].buffer];
    const bool is_own =
        old.home == Home::kArena || (old.home == Home::kInput && own_inputs.contains(old.index));
    if (!is_own || kept.contains(id) || old.size != made.size || old.readers.back() != index ||
        std::ranges::count(operation.operands(), id, &Access::buffer) > 1 ||
        !IsWorthTaking(loops, operation, old)) {
      continue;
    }
    if (!old.is_shared()) old.first_sharer = id;
    made.first_sharer = old.first_sharer;
    made.replaces = id;
    made.home = old.home;
    made.index = old.index;
  }
}

}  // namespace pullback::internal
