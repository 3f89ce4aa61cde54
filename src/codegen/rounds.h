// An elementary function costs no more for a vector than for a scalar. So a function's nodes are
// written in rounds, each of which ends with the few calls that do not need each other.
#pragma once

#include <span>
#include <vector>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

struct Round {
  std::vector<int> others;
  // Of one function and dtype each. Sines and cosines count as one, since they share their work.
  std::vector<std::vector<int>> calls;
};

// Of the nodes after the arguments.
std::vector<Round> RoundsOf(const Function& function);

// Whether a node may go with others across the lanes.
bool IsShortCall(const Node& node);

struct ShortCall {
  Primitive primitive;
  Expr a;
  Expr b = {};
};
// One result for each call, of which all are from one list of a round.
Exprs ComputeTogether(std::span<const ShortCall> calls);

}  // namespace pullback::internal::codegen
