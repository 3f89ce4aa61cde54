// Sparse Jacobians and Hessians. pullback/eigen.h turns their results into an Eigen::SparseMatrix.
#pragma once

#include <vector>

#include "pullback/value.h"

namespace pullback {

// Where a matrix may be nonzero, in compressed sparse columns.
struct SparsityPattern {
  int rows = 0;
  int columns = 0;
  std::vector<int> column_starts;  // Into `row_indices`, with one more for the end.
  std::vector<int> row_indices;    // Ascending within each column.
};

struct SparseDerivative {
  SparsityPattern pattern;
  Value values;        // One for each of the pattern's row indices.
  int directions = 0;  // How many directional derivatives it takes to compute them.
};

// A row for each element of y and a column for each of x, in row-major order. The pattern is found
// from the graph and its constants, and holds for all inputs. Dimensions cannot be named.
SparseDerivative SparseJacobian(Operand y, Value x);

// Both triangles, for a scalar y.
SparseDerivative SparseHessian(Operand y, Value x);

}  // namespace pullback
