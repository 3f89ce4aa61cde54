// The inner loops of the dense factorizations. The CPU has a set for each instruction set.
#pragma once

#include <span>

#include "ops/linalg/dense/matrix.h"

namespace pullback::internal::dense {

// Turns a pair (x, y) into (c·x + s·y, c·y − s·x).
struct Rotation {
  double c;
  double s;
};

// One term of a linear combination of arrays.
struct Term {
  double factor;
  const double* array;
};

class Routines {
 public:
  // c = factor·a·b, plus the old c if it `accumulates`. Only a and b may be transposed, and no
  // size is 0.
  virtual void Multiply(const Matrix& c, double factor, const Matrix& a, const Matrix& b,
                        bool accumulates) const = 0;

  virtual double Dot(int64_t n, const double* x, const double* y) const = 0;
  // The largest magnitude, or NaN unless all are finite.
  virtual double Largest(int64_t n, const double* x) const = 0;
  // y = x, where the two may be one array.
  virtual void Assign(int64_t n, double* y, Term x) const = 0;
  // y += x.
  virtual void Add(int64_t n, double* y, Term x) const = 0;
  // y += a + b, and then y·z. n is a multiple of kLine.
  virtual double AddAndDot(int64_t n, double* y, Term a, Term b, const double* z) const = 0;
  // Applies each rotation in turn to the row of its index and the next. The columns are a multiple
  // of kLine.
  virtual void Rotate(const Matrix& a, std::span<const Rotation> rotations) const = 0;

 protected:
  ~Routines() = default;
};

// On Eigen, for the evaluator and for other devices. These may allocate.
const Routines& PortableRoutines();

}  // namespace pullback::internal::dense
