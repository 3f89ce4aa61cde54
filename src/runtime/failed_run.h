// A plan's failures have fixed messages. The plain evaluator finds out more after one. The state
// must be as the failed run found it.
#pragma once

#include "base/error.h"
#include "graph/signature.h"
#include "passes/optimize.h"
#include "reference/evaluate.h"

namespace pullback::internal {

// What a part of the program read in that run.
Environment EnvironmentOf(const Function& part, const Source& source, const Signature& signature,
                          const GivenInputs& inputs, const State& state);

// If `error` is that of a label or an index out of range, adds its value and the inputs behind it.
void ShowBadIndex(Error& error, const Source& source, const Signature& signature,
                  const GivenInputs& inputs, const State& state);

}  // namespace pullback::internal
