// The two halves of Minimize, which the trainer also uses apart. They throw Error.
#pragma once

#include "graph/stateful.h"
#include "pullback/ops/identity.h"
#include "pullback/optimizers.h"

namespace pullback::internal {

Values ChosenParameters(Value loss, const MinimizeOptions& options);

// It declares the optimizer's variables, under `scope`.
std::vector<Update> OptimizerStep(const Optimizer& optimizer, const MinimizeOptions& options,
                                  const Values& parameters, Values gradients,
                                  std::string_view scope = kOptimizerScope);

}  // namespace pullback::internal
