#include "cpu/schedule/separate_rows.h"

#include <algorithm>
#include <numeric>

#include "cpu/machine.h"

namespace pullback::internal {
namespace {

bool KeepsRowsApart(const Loops& loops, const Operation& operation, int carries) {
  const bool is_last = operation.stage == loops.groups.back().stage;
  return std::ranges::all_of(operation.arrays, [&](const Access& access) {
    const Buffer& buffer = loops.buffers[access.buffer];
    const bool shared =
        buffer.home == Home::kOutput || (buffer.home == Home::kInput && buffer.index < carries);
    return !shared || (is_last && IsRowwise(loops, operation, access));
  });
}

}  // namespace

void SeparateRows(Loops& loops, int carries, int64_t steps) {
  if (loops.groups.empty()) return;
  Group joined = {.stage = loops.groups.back().stage, .repeats = steps};
  double earlier_nanoseconds = 0;
  for (int index = 0; const Operation& operation : loops.operations) {
    if (operation.holds_loops || operation.node->op->Has(Trait::kPrints) ||
        !KeepsRowsApart(loops, operation, carries)) {
      return;
    }
    if (operation.stage == joined.stage) {
      joined.operations.push_back(index);
      joined.rows = std::gcd(joined.rows, operation.rows());
      joined.nanoseconds += operation.nanoseconds;
    } else {
      earlier_nanoseconds += operation.nanoseconds;
    }
    ++index;
  }
  // Joining groups whose rows hardly divide each other would leave them fewer tiles than they had.
  const auto loses_tiles = [&](const Group& group) {
    return group.stage == joined.stage && joined.rows < std::min(group.rows, kFewestRowsToSplit);
  };
  if (earlier_nanoseconds > kMostRepeatedNanoseconds ||
      std::ranges::any_of(loops.groups, loses_tiles)) {
    return;
  }
  std::erase_if(loops.groups, [&](const Group& group) { return group.stage == joined.stage; });
  for (const int index : joined.operations) {
    loops.operations[index].group = static_cast<int>(loops.groups.size());
  }
  loops.groups.push_back(std::move(joined));
}

}  // namespace pullback::internal
