#include "ops/linalg/dense/elimination.h"

#include <cmath>

#include "ops/linalg/dense/algorithms.h"

namespace pullback::internal::dense {
namespace {

void SwapRows(const Matrix& a, int64_t i, int64_t j) {
  if (i != j) std::swap_ranges(a.Row(i), a.Row(i) + a.columns, a.Row(j));
}

// A few columns from the diagonal down, transposed so that each is a row of the panel.
void FactorPanel(const Machine& machine, const Elimination& lu, int64_t first, int64_t count) {
  const int64_t height = lu.factors.rows - first;
  const Matrix columns = lu.factors.Block(first, first, height, count);
  const Matrix panel = lu.panel.Block(0, 0, count, height);
  machine.Copy(panel, columns.Transposed());
  for (int64_t k = 0; k < count; ++k) {
    double* column = panel.Row(k);
    const double largest = machine.routines.Largest(height - k, column + k);
    int64_t best = k;
    while (std::abs(column[best]) < largest) ++best;
    lu.swaps[first + k] = static_cast<double>(first + best);
    SwapRows(lu.factors, first + k, first + best);
    for (int64_t j = 0; j < count; ++j) std::swap(panel(j, k), panel(j, best));
    // A true division, so that equal rows cancel exactly.
    const double pivot = column[k] != 0 ? column[k] : 1;
    for (int64_t i = k + 1; i < height; ++i) column[i] /= pivot;
    for (int64_t j = k + 1; j < count; ++j) {
      machine.routines.Add(height - k - 1, panel.Row(j) + k + 1, {-panel(j, k), column + k + 1});
    }
  }
  machine.Copy(columns, panel.Transposed());
}

void FactorColumns(const Machine& machine, const Elimination& lu, int64_t first, int64_t count) {
  if (count <= kLine) return FactorPanel(machine, lu, first, count);
  const int64_t half = Half(count);
  const Matrix a = lu.factors.From(first, first).Columns(0, count);
  const Matrix beside = a.Block(0, half, half, count - half);
  FactorColumns(machine, lu, first, half);
  machine.Substitute({a.Block(0, 0, half, half), true, true}, beside);
  machine.Multiply(a.From(half, half), Update::kSubtract, a.Block(half, 0, a.rows - half, half),
                   beside);
  FactorColumns(machine, lu, first + half, count - half);
}

bool HasZeroOnDiagonal(const Matrix& a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    if (a(i, i) == 0) return true;
  }
  return false;
}

// The product of f(pivot), with the sign of the permutation.
double SignedProduct(const Elimination& lu, double (*f)(double)) {
  double product = 1;
  for (int64_t i = 0; i < lu.factors.rows; ++i) {
    product *= (lu.swaps[i] == static_cast<double>(i) ? 1 : -1) * f(lu.factors(i, i));
  }
  return product;
}

bool GiveDeterminant(const Job& job, const Elimination& lu) {
  job.results[0](0, 0) = lu.Determinant();
  job.results[1](0, 0) = lu.Sign();
  job.results[2](0, 0) = lu.LogOfMagnitude();
  return true;
}

// The results of Eliminate, which are all NaN if that has failed.
std::optional<Elimination> GivenElimination(const Job& job) {
  if (std::isnan(job.operands[1](0, 0))) return std::nullopt;
  return Elimination{job.operands[0], job.operands[1].data};
}

}  // namespace

bool Elimination::Factor(const Machine& machine, const Matrix& a) const {
  machine.Copy(factors, a);
  FactorColumns(machine, *this, 0, a.rows);
  return !std::isnan(machine.Largest(factors));
}

bool Elimination::Solve(const Machine& machine, const Matrix& b, bool transposed) const {
  if (HasZeroOnDiagonal(factors)) return false;
  const Triangle l = {factors, true, true};
  const Triangle u = {factors, false};
  const auto swap = [&](int64_t i) { SwapRows(b, i, static_cast<int64_t>(swaps[i])); };
  if (transposed) {
    machine.Substitute(u.Transposed(), b);
    machine.Substitute(l.Transposed(), b);
    for (int64_t i = b.rows; i-- > 0;) swap(i);
  } else {
    for (int64_t i = 0; i < b.rows; ++i) swap(i);
    machine.Substitute(l, b);
    machine.Substitute(u, b);
  }
  return true;
}

double Elimination::Determinant() const {
  return SignedProduct(*this, [](double pivot) { return pivot; });
}

double Elimination::Sign() const {
  return SignedProduct(*this,
                       [](double pivot) { return pivot == 0 ? 0 : std::copysign(1, pivot); });
}

double Elimination::LogOfMagnitude() const {
  double sum = 0;
  for (int64_t i = 0; i < factors.rows; ++i) sum += std::log(std::abs(factors(i, i)));
  return sum;
}

bool Solve(const Job& job) {
  const Matrix& a = job.operands[0];
  const Matrix& x = job.results[0];
  const auto& triangle = job.attributes.Get<std::string>("triangle");
  const Elimination lu = Elimination::In(job.space, triangle == "none" ? a.rows : 0);
  if (job.space.only_counts()) return true;
  job.machine.Copy(x, job.operands[1]);
  if (triangle == "none") return lu.Factor(job.machine, a) && lu.Solve(job.machine, x);
  const Triangle t = {a, triangle == "lower"};
  if (HasZeroOnDiagonal(a) || std::isnan(job.machine.Largest(t))) return false;
  job.machine.Substitute(t, x);
  return true;
}

bool Determinant(const Job& job) {
  const Elimination lu = Elimination::In(job.space, job.operands[0].rows);
  if (job.space.only_counts()) return true;
  return lu.Factor(job.machine, job.operands[0]) && GiveDeterminant(job, lu);
}

bool Eliminate(const Job& job) {
  const Matrix& a = job.operands[0];
  const Elimination lu = {job.results[0], job.results[1].data, job.space.Take(kLine, a.rows)};
  return job.space.only_counts() || lu.Factor(job.machine, a);
}

bool SolveEliminated(const Job& job) {
  if (job.space.only_counts()) return true;
  const std::optional<Elimination> lu = GivenElimination(job);
  job.machine.Copy(job.results[0], job.operands[2]);
  return lu && lu->Solve(job.machine, job.results[0], job.attributes.Bool("transposed"));
}

bool DeterminantOfEliminated(const Job& job) {
  if (job.space.only_counts()) return true;
  const std::optional<Elimination> lu = GivenElimination(job);
  return lu && GiveDeterminant(job, *lu);
}

}  // namespace pullback::internal::dense
