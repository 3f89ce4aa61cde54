#pragma once

#include "equations/setup.h"

namespace pullback::internal {

// The solver with its preconditioner traced, and its options checked.
LinearSolver Prepared(const Caller& caller, LinearSolver solver, Value b);

// The steps of a prepared solver, which are not to be differentiated.
Value RunLinearSolver(const Caller& caller, const LinearSolver& solver,
                      const ArrayFunction& product, Value b, bool transposed = false);

}  // namespace pullback::internal
