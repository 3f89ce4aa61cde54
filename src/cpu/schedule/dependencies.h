#pragma once

#include <vector>

#include "cpu/loops.h"

namespace pullback::internal {

// That an operation reads a buffer which others write.
struct Dependency {
  int buffer;
  // Whether each tile of the reader needs only the same tile of the writers, so that they can fuse.
  // Otherwise the reader belongs in a later stage.
  bool local;

  int stages_apart() const { return local ? 0 : 1; }
};

// For each operation.
using Dependencies = std::vector<absl::InlinedVector<Dependency, 3>>;

Dependencies FindDependencies(const Loops& loops, bool fuse);

}  // namespace pullback::internal
