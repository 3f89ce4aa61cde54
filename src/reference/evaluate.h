#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/node.h"

namespace pullback::internal {

struct Environment {
  std::map<std::string, Tensor> named;  // Inputs, parameters and variables.
  uint64_t key = 0;
  bool training = false;
};

// The node to which a NaN or an infinity goes back.
struct Culprit {
  enum class Harm : uint8_t { kNone, kInfinity, kNan };

  Harm harm = Harm::kNone;
  const Node* node = nullptr;
};

struct Evaluated {
  Tensor tensor;
  Culprit culprit = {};                  // Of its worst element.
  std::vector<Culprit> by_element = {};  // Empty if they are not told apart.
};

// Computes a function of primitives node by node, with no optimization: the oracle for the compiler
// and the kernels, and the way to find where a NaN came from. Throws Error where a run would fail.
std::vector<Evaluated> Evaluate(const Function& function, const Environment& environment,
                                const std::vector<Evaluated>& arguments = {});

}  // namespace pullback::internal
