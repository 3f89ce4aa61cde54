// Which nodes are small enough to be written out element by element, and how much code that makes.
#pragma once

#include <optional>

#include "graph/control_flow.h"

namespace pullback::internal::codegen {

// A larger array stays in memory, where only views, gathers, updates and the rows of a Scan reach
// it.
inline constexpr int64_t kMostUnrolledElements = 2048;

inline int64_t SizeOf(const Type& type) { return ElementCount(type.shape).size(); }
inline bool IsSmall(const Type& type) { return SizeOf(type) <= kMostUnrolledElements; }
using pullback::SizeOf;

// Whether it is one of the results that a Scan gathers row by row.
inline bool IsStacked(const Function& function, ValueId id) {
  const Node& node = function.nodes[id.node];
  return node.op->primitive == Primitive::kScan && id.result >= node.attributes.Int("carries");
}

// The operations on single elements that the node's code holds, if it can be written out. Its
// operands are taken to be dense.
std::optional<int64_t> WorkOf(const Function& function, const Node& node);

// A loop along such an axis fills its lanes as well, in a fraction of the code.
bool HasLongAxis(const Node& node);

// Whether a function with so much work runs faster written out than in loops, and compiles quickly.
bool IsWorthUnrolling(const Function& function, int64_t work);

// Whether a Scan has so little work that its steps are written one after the other.
bool HasFewSteps(const Node& node);

}  // namespace pullback::internal::codegen
