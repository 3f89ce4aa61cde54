#pragma once

#include "ops/linalg/dense/machine.h"

namespace pullback::internal::dense {

// Gaussian elimination with partial pivoting: P·A = L·U.
struct Elimination {
  // Room for a matrix of n rows.
  static Elimination In(Space& space, int64_t n) {
    return {space.Take(n, n), space.Array(n), space.Take(kLine, n)};
  }

  // False unless the factors are finite.
  bool Factor(const Machine& machine, const Matrix& a) const;
  // Replaces b by the solution for A or its transpose. False if A is singular.
  bool Solve(const Machine& machine, const Matrix& b, bool transposed = false) const;

  double Determinant() const;
  double Sign() const;
  double LogOfMagnitude() const;

  Matrix factors;     // L without its unit diagonal, and U.
  double* swaps;      // The row that each step changed places with.
  Matrix panel = {};  // Only Factor needs it.
};

}  // namespace pullback::internal::dense
