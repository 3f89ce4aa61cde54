#include "codegen/destinations.h"

#include <algorithm>
#include <ranges>

#include "codegen/work.h"
#include "ops/array/update_rows.h"
#include "passes/overwrites.h"

namespace pullback::internal::codegen {

DestinationFinder::DestinationFinder(const Function& function, std::span<const Round> rounds,
                                     std::span<const std::optional<Place>> results)
    : function_(function) {
  FindReadWhole();
  FindLastReaders(rounds);
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueId id = function.results[i];
    if (IsStacked(function, id)) {
      destinations_[id] = {results[i], false};
    } else if (results[i]) {
      PlaceTable(id, *results[i]);
    }
  }
}

std::vector<Destination> DestinationFinder::Of(int node) const {
  std::vector<Destination> all(function_.nodes[node].types.size());
  for (int i = 0; Destination & destination : all) {
    const auto found = destinations_.find(ValueId{node, i++});
    if (found != destinations_.end()) destination = found->second;
  }
  return all;
}

// A large array that a Scan stacks stays dense unless only other Scans read it, a row at a time.
void DestinationFinder::FindReadWhole() {
  const auto is_sequence = [](const Node& node, size_t operand) {
    if (node.op->primitive != Primitive::kScan) return false;
    const ScanForm scan(node.attributes);
    return operand >= scan.carries && operand < scan.carries + scan.sequences;
  };
  for (const Node& node : function_.nodes) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId id = node.operands[i];
      if (IsStacked(function_, id) && !IsSmall(function_.TypeOf(id)) && !is_sequence(node, i)) {
        destinations_[id].may_be_strided = false;
      }
    }
  }
}

// Calls come last in a round and are left out, since they read elements and never memory.
void DestinationFinder::FindLastReaders(std::span<const Round> rounds) {
  const auto overwrites = [](const Node& node) { return !OverwritesOf(node).empty(); };
  if (std::ranges::none_of(function_.nodes, overwrites)) return;
  const ViewedValues viewed(function_);
  absl::flat_hash_map<ValueId, int> reads;  // From the node on.
  for (const ValueId id : function_.results) ++reads[viewed(id)];
  for (const Round& round : std::views::reverse(rounds)) {
    for (const int index : std::views::reverse(round.others)) {
      const Node& node = function_.nodes[index];
      for (const ValueId id : node.operands) ++reads[viewed(id)];
      for (const auto [operand, result] : OverwritesOf(node)) {
        destinations_[{index, static_cast<int>(result)}].reads_last =
            reads[viewed(node.operands[operand])] == 1;
      }
    }
  }
}

// The table goes to the place at its last copy, or where it begins.
void DestinationFinder::PlaceTable(ValueId id, const Place& place) {
  while (true) {
    const Node& node = function_.nodes[id.node];
    if (KeepsOrder(function_, node)) {
      id = node.operands[0];
      continue;
    }
    const Overwrites overwrites = OverwritesOf(node);
    const Overwrite* overwrite = FindOverwrite(overwrites, id.result);
    if (overwrite == nullptr && !IsUnwritten(*node.op)) return;
    Destination& destination = destinations_[id];
    destination.place = place;
    if (!destination.reads_last) return;
    id = node.operands[overwrite->operand];
  }
}

}  // namespace pullback::internal::codegen
