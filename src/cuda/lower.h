#pragma once

#include "cuda/arrays.h"
#include "cuda/plan_options.h"
#include "graph/boundary.h"

namespace pullback::internal::cuda {

// Inputs and outputs are dense, whatever strides the boundary gives. The result points into
// `function`.
Arrays Lower(const Function& function, const Boundary& boundary, const PlanOptions& options);

}  // namespace pullback::internal::cuda
