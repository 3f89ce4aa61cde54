#pragma once

#include <string>
#include <vector>

#include "pullback/program.h"

namespace pullback::internal {

// A graph's computation again, in float64 and with its dimensions bound. The values to vary are its
// only inputs: the rest are constants, and so is whatever passes through StopGradient.
struct WideCopy {
  struct Varied {
    std::string name;
    Value input;
    Tensor point;
  };

  Graph graph;
  Values outputs;
  std::vector<Varied> varied;
};

// Empty `wrt` means every float input and parameter that the outputs depend on. Throws Error.
WideCopy MakeWideCopy(const Graph& graph, const Values& outputs, Feeds inputs, const Values& wrt);

}  // namespace pullback::internal
