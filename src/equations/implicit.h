// The ops whose derivatives follow from the implicit function theorem.
#pragma once

#include "equations/setup.h"

namespace pullback::internal {

// The product is traced, and the solver prepared.
Value AddLinearSolve(const Caller& caller, const LinearSolver& solver, const ArrayFunction& product,
                     Value b);

// `solve` goes from the guess to the root. `inverse` takes x and b, and solves the residual's
// Jacobian at x for b.
Value AddRoot(Value guess, const ArrayFunction& solve, const ArrayFunction& residual,
              const Body& inverse);

}  // namespace pullback::internal
