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

// Computes a function of primitives node by node, with no optimization: the oracle for the compiler
// and the kernels. Throws Error where a run would fail.
std::vector<Tensor> Evaluate(const Function& function, const Environment& environment,
                             const std::vector<Tensor>& arguments = {});

}  // namespace pullback::internal
