// Both work on the transpose, in which each step solves from the left, along whole rows.
#include <cmath>

#include "ops/linalg/dense/algorithms.h"

namespace pullback::internal::dense {
namespace {

// Replaces the upper triangle by the u with uᵀ·u = a. What is not finite ends up in a pivot.
bool FactorByRows(const Matrix& a) {
  for (int64_t k = 0; k < a.rows; ++k) {
    if (!(a(k, k) > 0) || std::isinf(a(k, k))) return false;
    a(k, k) = std::sqrt(a(k, k));
    for (int64_t j = k + 1; j < a.rows; ++j) a(k, j) /= a(k, k);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      for (int64_t j = i; j < a.rows; ++j) a(i, j) -= a(k, i) * a(k, j);
    }
  }
  return true;
}

bool Factor(const Machine& machine, const Matrix& a) {
  if (a.rows <= kLine) return FactorByRows(a);
  const int64_t half = Half(a.rows);
  const Matrix first = a.Block(0, 0, half, half);
  const Matrix beside = a.Block(0, half, half, a.rows - half);
  if (!Factor(machine, first)) return false;
  machine.Substitute({first.Transposed(), true}, beside);
  machine.Multiply(a.From(half, half), Update::kSubtractInUpperTriangle, beside.Transposed(),
                   beside);
  return Factor(machine, a.From(half, half));
}

// The steps of the factorization, backwards. The upper triangle of g holds the transposed cotangent
// of l, and all of g becomes twice that of the symmetric matrix.
void PullBackByRows(const Matrix& l, const Matrix& g) {
  for (int64_t k = l.rows; k-- > 0;) {
    for (int64_t j = k + 1; j < l.rows; ++j) {
      double rest = g(k, j);
      for (int64_t i = k + 1; i < l.rows; ++i) rest -= l(i, k) * g(i, j);
      g(k, j) = g(j, k) = rest / l(k, k);
      g(k, k) -= l(j, k) * g(j, k);
    }
    g(k, k) /= l(k, k);
  }
}

void PullBack(const Machine& machine, const Matrix& l, const Matrix& g) {
  if (l.rows <= kLine) return PullBackByRows(l, g);
  const int64_t half = Half(l.rows);
  const Matrix l_first = l.Block(0, 0, half, half);
  const Matrix u_beside = l.Block(half, 0, l.rows - half, half).Transposed();
  const Matrix first = g.Block(0, 0, half, half);
  const Matrix beside = g.Block(0, half, half, l.rows - half);
  const Matrix below = g.Block(half, 0, l.rows - half, half);
  PullBack(machine, l.From(half, half), g.From(half, half));
  machine.Multiply(beside, Update::kSubtract, u_beside, g.From(half, half));
  machine.Substitute({l_first.Transposed(), false}, beside);
  machine.Copy(below, beside.Transposed());
  machine.Multiply(first, Update::kSubtractInUpperTriangle, u_beside, below);
  PullBack(machine, l_first, first);
}

}  // namespace

bool Cholesky(const Job& job) {
  const Matrix& l = job.results[0];
  const Matrix u = job.space.Take(l.rows, l.rows);
  if (job.space.only_counts()) return true;
  job.machine.Copy(u, job.operands[0].Transposed());
  if (!Factor(job.machine, u)) return false;
  job.machine.Copy(l, u.Transposed());
  ClearAboveDiagonal(l);
  return true;
}

bool CholeskyPullback(const Job& job) {
  if (job.space.only_counts()) return true;
  const Matrix& g = job.results[0];
  job.machine.Copy(g, job.operands[1].Transposed());
  PullBack(job.machine, job.operands[0], g);
  ClearAboveDiagonal(g);
  for (int64_t i = 0; i < g.rows; ++i) g(i, i) /= 2;
  return true;
}

}  // namespace pullback::internal::dense
