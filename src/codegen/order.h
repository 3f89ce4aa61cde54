#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/code.h"

namespace pullback::internal::codegen {

// For the pin of an address, the stores to memory that is read only through that pin.
using Fillers = absl::flat_hash_map<int, std::vector<int>>;

// The effects in their order, with the statements that they need between them, renumbered. Going
// depth first from each effect keeps few values alive at once. `depths` says within how many blocks
// each statement belongs.
std::vector<Statement> Order(std::span<const Statement> statements, std::span<const int> effects,
                             std::span<const int> depths, const Fillers& fillers);

// Those that `order` lists, each of which follows its operands.
std::vector<Statement> Renumbered(std::span<const Statement> statements,
                                  std::span<const int> order);

}  // namespace pullback::internal::codegen
