// Lines of a matrix, be they columns or rows, that can be added up without mixing the entries that
// are to be read. One directional derivative computes each such sum.
#pragma once

#include "absl/functional/function_ref.h"
#include "sparse/dependence.h"

namespace pullback::internal {

// For each of `count` indices, the lists that have it.
IndexLists Transposed(const IndexLists& lists, int count);

struct Colouring {
  static constexpr int kNone = -1;  // For a line of which nothing is read.

  // Each line lists its entries' positions, which are below `length`. The choice is greedy.
  Colouring(const IndexLists& lines, int length,
            absl::FunctionRef<bool(int line, int position)> is_read);

  std::vector<int> colours;
  int count = 0;
};

// Some lines to take whole in one mode, so that what is left of the crossing lines takes few
// directions in the other.
struct Separation {
  std::vector<bool> whole;
  size_t fewest_directions;  // A lower bound, for both modes together.
};
Separation SeparateLongest(const IndexLists& lines, int length);

}  // namespace pullback::internal
