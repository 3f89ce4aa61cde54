#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/node.h"

namespace pullback::internal {

// In place of a piece: an input, or a cheap node that needs none, which each piece has for itself.
inline constexpr int kWhereNeeded = -1;

constexpr bool Varies(int piece) { return piece % 2 == 1; }

// The dimensions that the node's plan may depend on.
std::set<std::string> DimsOf(const Function& function, const Node& node);

// For each node, the number of its piece. The odd ones hold the nodes with a dimension that most
// users of the state do not have, and as few others as they can. Piece 0 may be empty.
std::vector<int> AssignPieces(const Function& function);

}  // namespace pullback::internal
