// Some dimensions reach only a small share of a network, as the length of a key-value cache reaches
// only the attention. Cut around the nodes that they reach, a program needs a new plan only for
// those when such a size changes, and only one for all the layers that are alike.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/home.h"
#include "graph/signature.h"
#include "passes/optimize.h"

namespace pullback::internal {

struct SplitProgram {
  // A program of its own. In the arena, the index of a residence is one of `passed`.
  struct Piece {
    Source source;
    Signature signature;
    std::vector<Residence> inputs;
    std::vector<Residence> outputs;
    std::vector<int> state;
    std::vector<std::string> dims;
    bool varies = false;     // Whether it has a dimension that most of the network does not.
    size_t first_alike = 0;  // The first piece that differs at most in origins and random streams.
  };
  // An array that one piece leaves for later ones.
  struct Passed {
    Dim bytes;
    int writer;
    int last_reader;
  };

  std::vector<Piece> pieces;  // In order of execution.
  std::vector<Passed> passed;
};

// Nothing if the program is better planned whole. That depends on the graph alone, so the runs
// before never change a result.
std::optional<SplitProgram> Split(const Source& source, const Signature& signature);

}  // namespace pullback::internal
