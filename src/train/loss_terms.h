#pragma once

#include "graph/builder.h"

namespace pullback::internal {

// A reduced loss within a goal. Such a term is a ratio, so minibatches cannot simply be averaged.
// Whatever else a goal holds is taken to be a mean over the examples.
struct LossTerm {
  Value contribution;  // To the goal's loss: the term times its coefficient there.
  Value denominator;   // Empty for a plain sum.
};

// It adds the nodes that compute them, as float64 scalars. Throws Error.
std::vector<LossTerm> FindLossTerms(Value loss);

// What a minibatch's term counts for in the loss of all the minibatches together.
inline double TermWeight(const LossTerm& term, double denominator, double total) {
  if (!term.denominator.ok()) return 1;
  return total == 0 ? 0 : denominator / total;
}

}  // namespace pullback::internal
