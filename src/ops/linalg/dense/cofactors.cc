#include <cmath>

#include "ops/linalg/dense/algorithms.h"
#include "ops/linalg/dense/elimination.h"

namespace pullback::internal::dense {
namespace {

std::pair<int64_t, int64_t> PlaceOfLargest(const Machine& machine, const Matrix& a) {
  const double largest = machine.Largest(a);
  int64_t i = 0;
  while (machine.routines.Largest(a.columns, a.Row(i)) < largest) ++i;
  int64_t j = 0;
  while (std::abs(a(i, j)) < largest) ++j;
  return {i, j};
}

// Finds left·a·rightᵀ = D, which it leaves on the diagonal of a, and returns the determinant of
// left·right. Full pivoting keeps both well conditioned.
double Diagonalize(const Machine& machine, const Matrix& a, const Matrix& left,
                   const Matrix& right) {
  const int64_t n = a.rows;
  double sign = 1;
  const auto swap_in = [&](int64_t k, int64_t other, const Matrix& lines, const Matrix& record) {
    if (other == k) return;
    sign = -sign;
    for (int64_t j = 0; j < n; ++j) {
      std::swap(lines(k, j), lines(other, j));
      std::swap(record(k, j), record(other, j));
    }
  };
  SetIdentity(left);
  SetIdentity(right);
  for (int64_t k = 0; k < n; ++k) {
    const auto [row, column] = PlaceOfLargest(machine, a.From(k, k));
    swap_in(k, k + row, a, left);
    swap_in(k, k + column, a.Transposed(), right);
    for (int64_t i = k + 1; i < n && a(k, k) != 0; ++i) {
      const double factor = -a(i, k) / a(k, k);
      machine.routines.Add(n - k - 1, &a(i, k + 1), {factor, &a(k, k + 1)});
      machine.routines.Add(n, left.Row(i), {factor, left.Row(k)});
      machine.routines.Add(n, right.Row(i), {-a(k, i) / a(k, k), right.Row(k)});
    }
  }
  return sign;
}

}  // namespace

// det(A)·A⁻ᵀ is accurate however near to singular A is, so a zero pivot can simply be made tiny.
bool Cofactors(const Job& job) {
  const Matrix& cofactors = job.results[0];
  const int64_t n = cofactors.rows;
  const Elimination lu = Elimination::In(job.space, n);
  if (job.space.only_counts()) return true;
  if (!lu.Factor(job.machine, job.operands[0])) return false;
  const double largest = job.machine.Largest(lu.factors);
  for (int64_t i = 0; i < n; ++i) {
    if (lu.factors(i, i) == 0) lu.factors(i, i) = 1e-30 * (largest > 0 ? largest : 1);
  }
  SetIdentity(cofactors);
  if (!lu.Solve(job.machine, cofactors, true)) return false;
  job.machine.routines.Assign(n * n, cofactors.data, {lu.Determinant(), cofactors.data});
  return true;
}

// Only the cofactors of a diagonal matrix are left to differentiate, and that takes no division.
bool CofactorSlope(const Job& job) {
  const Machine& machine = job.machine;
  const Matrix& slope = job.results[0];
  const int64_t n = slope.rows;
  const auto square = [&] { return job.space.Take(n, n); };
  const auto [a, left, right, along] = std::array{square(), square(), square(), square()};
  double* after = job.space.Array(n);  // The product of the later pivots.
  if (job.space.only_counts()) return true;
  if (std::isnan(machine.Largest(job.operands[0]))) return false;
  machine.Copy(a, job.operands[0]);
  double before = Diagonalize(machine, a, left, right);
  machine.Multiply(slope, Update::kAssign, left, job.operands[1]);
  machine.Multiply(along, Update::kAssign, slope, right.Transposed());

  for (int64_t i = n; i-- > 0;) after[i] = i + 1 == n ? 1 : after[i + 1] * a(i + 1, i + 1);
  Fill(slope, 0);
  for (int64_t j = 0; j < n; before *= a(j, j), ++j) {
    double so_far = before;
    for (int64_t i = j + 1; i < n; so_far *= a(i, i), ++i) {
      const double others = so_far * after[i];
      slope(i, i) += others * along(j, j);
      slope(j, j) += others * along(i, i);
      slope(i, j) = -others * along(j, i);
      slope(j, i) = -others * along(i, j);
    }
  }
  machine.Multiply(along, Update::kAssign, left.Transposed(), slope);
  machine.Multiply(slope, Update::kAssign, along, right);
  return true;
}

}  // namespace pullback::internal::dense
