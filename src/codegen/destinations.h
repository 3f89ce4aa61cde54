// Where the large results of a function's nodes go in machine code, and which tables need no copy.
#pragma once

#include <optional>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "codegen/code_builder.h"
#include "codegen/rounds.h"

namespace pullback::internal::codegen {

// What becomes of one result of a node.
struct Destination {
  std::optional<Place> place;  // If it is, or will be changed into, a result of the function.
  bool may_be_strided = true;
  bool reads_last = false;  // Whether nothing later needs the operand that it may overwrite.
};

class DestinationFinder {
 public:
  // The nodes are written in the order of the rounds. A result may have a place that is free.
  DestinationFinder(const Function& function, std::span<const Round> rounds,
                    std::span<const std::optional<Place>> results);

  // One for each of the node's results.
  std::vector<Destination> Of(int node) const;

 private:
  void FindReadWhole();
  void FindLastReaders(std::span<const Round> rounds);
  void PlaceTable(ValueId id, const Place& place);

  const Function& function_;
  absl::flat_hash_map<ValueId, Destination> destinations_;
};

}  // namespace pullback::internal::codegen
