// Householder reflections I − τ·v·vᵀ, for normalized matrices. Each v is a row, and begins with a
// 1 on the diagonal.
#pragma once

#include "ops/linalg/dense/machine.h"

namespace pullback::internal::dense {

struct Reflection {
  double tau;
  double image;  // The first element of the reflected array, whose others are 0.
  double scale;  // Of those others, in v.
};
// Replaces x by the v that reflects it onto its first axis.
Reflection Reflect(const Routines& routines, int64_t n, double* x);

// Applies reflections a panel at a time, to matrices of up to a given size.
class Reflector {
 public:
  Reflector(Space& space, int64_t rows, int64_t columns);

  // Finds a = l·q, where a is no taller than wide and l is a lower triangle. It leaves the
  // reflections in a.
  void Factor(const Machine& machine, const Matrix& a, const Matrix& l, const Matrix& q) const;
  // Sets q, which has a row for each reflection, to the first rows of their product from the last
  // to the first.
  void Form(const Machine& machine, const Matrix& vectors, const double* taus,
            const Matrix& q) const;

 private:
  void Apply(const Machine& machine, const Matrix& vectors, const double* taus, bool backwards,
             const Matrix& x) const;

  Matrix panel_;
  Matrix transposed_;
  Matrix overlaps_;
  Matrix projections_;
  double* taus_;
};

}  // namespace pullback::internal::dense
