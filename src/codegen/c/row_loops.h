// Finds the nodes that do the same to each of many rows of small arrays, as those of a Vmap do. One
// loop over the rows then keeps all that lies between them in variables.
#pragma once

#include <optional>

#include "graph/node.h"

namespace pullback::internal::codegen::c99 {

// Where an array has its rows: the size of `axis` is some multiple of count·inner.
struct Cut {
  bool operator==(const Cut&) const = default;
  Extents RowOf(Extents shape) const;
  // With three axes for `axis`, the middle one of which counts the rows.
  Extents Split(Extents shape) const;

  int64_t count;
  int64_t axis;
  int64_t inner = 1;
};

struct RowLoop {
  struct Port {
    ValueId id;
    std::optional<Cut> cut;  // Nothing for an operand that all rows share.
  };

  int64_t count;
  Function body;  // For one row.
  std::vector<Port> operands;
  std::vector<Port> results;
};

// One node, or those of a loop.
struct Part {
  std::vector<int> nodes;
  std::optional<RowLoop> loop = {};
};

// The nodes other than the arguments, in an order in which they can run.
std::vector<Part> EachNode(const Function& function);
std::vector<Part> WithRowLoops(const Function& function);

}  // namespace pullback::internal::codegen::c99
