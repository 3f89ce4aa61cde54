// What the QR iterations on a tridiagonal and on a bidiagonal matrix share.
#pragma once

#include <array>
#include <cmath>

#include "ops/linalg/dense/machine.h"

namespace pullback::internal::dense {

// Sets `rotation` to the one that turns (x, y) into (r, 0), and returns r.
inline double RotateOntoAxis(double x, double y, Rotation& rotation) {
  constexpr double kLeastSafeSquare = 1e-290;
  const double square = x * x + y * y;
  if (square > kLeastSafeSquare) [[likely]] {
    const double r = std::sqrt(square);
    rotation = {x / r, y / r};
    return r;
  }
  // Scaled, since subnormal numbers have too few digits for a rotation to keep lengths.
  constexpr double kScale = 0x1p600;
  const double r = std::hypot(x * kScale, y * kScale);
  rotation = r == 0 ? Rotation{1, 0} : Rotation{x * kScale / r, y * kScale / r};
  return r / kScale;
}

// A normalized matrix of a diagonal and the band beside it.
struct Bands {
  static Bands In(Space& space, int64_t n) { return {n, space.Array(n), space.Array(n)}; }

  // Calls `sweep` on the first and last rows of the lowest block that is not yet diagonal, until
  // none is left. False if that does not happen.
  bool Diagonalize(absl::FunctionRef<void(int64_t first, int64_t last)> sweep) const;

  int64_t size;
  double* diagonal;
  double* beside;
};

// The rows of a square matrix, which sweeps of rotations turn. Those are saved up, so that many
// pass over a part of the matrix while it is in L1.
class Basis {
 public:
  Basis(Space& space, int64_t n);

  // Room for the rotations of rows i and i + 1, at index i, from `first` until before `last`.
  Rotation* AddSweep(const Machine& machine, int64_t first, int64_t last);
  // With all rotations so far.
  Matrix Rows(const Machine& machine);
  // The identity, to begin with.
  Matrix Reset();

 private:
  static constexpr int64_t kMostSweeps = 32;
  struct Sweep {
    int64_t first;
    int64_t last;
  };

  void Turn(const Routines& routines, const Matrix& strip) const;

  Matrix padded_;
  Rotation* rotations_;
  std::array<Sweep, kMostSweeps> sweeps_ = {};
  int64_t count_ = 0;
};

// Sets `order` to the positions of the values from least to greatest. Ties keep their order.
void SortPositions(const double* values, int64_t n, int64_t* order);
// 1 or −1, whichever makes the array's largest element positive.
double SignOfLargest(int64_t n, const double* x);

}  // namespace pullback::internal::dense
