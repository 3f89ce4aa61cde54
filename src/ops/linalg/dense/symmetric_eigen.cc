// Reflections make the matrix tridiagonal, and QR steps with Wilkinson's shift diagonal.
#include "ops/linalg/dense/algorithms.h"
#include "ops/linalg/dense/reflections.h"
#include "ops/linalg/dense/rotations.h"

namespace pullback::internal::dense {
namespace {

int64_t StartOfLine(int64_t i) { return i / kLine * kLine; }

// A row counts from the start of the line that holds its diagonal, and is padded with zeros.
void LoadSymmetric(const Machine& machine, const Matrix& a, const Matrix& lower) {
  const int64_t n = a.rows;
  machine.Copy(a.Columns(0, n), lower.Transposed());
  for (int64_t i = 0; i < n; ++i) {
    std::fill_n(a.Row(i), StartOfLine(i), 0);
    for (int64_t j = StartOfLine(i); j < i; ++j) a(i, j) = a(j, i);
    std::fill(a.Row(i) + n, a.Row(i) + a.columns, 0);
  }
}

// A step subtracts v·wᵀ + w·vᵀ, where w comes from a·v. One pass over the rows does that for one
// step and finds a·v for the next. Row k keeps its reflection, after the diagonal.
void Tridiagonalize(const Routines& routines, const Matrix& a, const Matrix& vectors,
                    const Bands& bands, double* taus) {
  const int64_t width = a.columns;
  Fill(vectors, 0);
  auto [v, w, next_v, next_w] =
      std::array{vectors.Row(0), vectors.Row(1), vectors.Row(2), vectors.Row(3)};
  for (int64_t k = 0; k < a.rows; ++k) {
    routines.Add(width - k, &a(k, k), {-v[k], w + k});
    routines.Add(width - k, &a(k, k), {-w[k], v + k});
    bands.diagonal[k] = a(k, k);
    if (k + 1 == a.rows) break;
    const Reflection reflection = Reflect(routines, width - k - 1, &a(k, k + 1));
    bands.beside[k] = reflection.image;
    const double tau = taus[k] = reflection.tau;
    std::copy(&a(k, k + 1), a.Row(k) + width, std::fill_n(next_v, k + 1, 0));
    std::fill_n(next_w, width, 0);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      const int64_t j = StartOfLine(i);
      next_w[i] +=
          routines.AddAndDot(width - j, &a(i, j), {-v[i], w + j}, {-w[i], v + j}, next_v + j);
      routines.Add(width - j - kLine, next_w + j + kLine, {next_v[i], a.Row(i) + j + kLine});
    }
    routines.Assign(width, next_w, {tau, next_w});
    routines.Add(width, next_w, {-tau / 2 * routines.Dot(width, next_w, next_v), next_v});
    std::swap(v, next_v);
    std::swap(w, next_w);
  }
}

// One implicit QR step, which chases a bulge from the first row to the last.
void Sweep(const Bands& bands, int64_t first, int64_t last, Rotation* rotations) {
  double* d = bands.diagonal;
  double* e = bands.beside;
  const double half_gap = (d[last - 1] - d[last]) / 2;
  const double square = e[last - 1] * e[last - 1];
  const double radius = std::sqrt(half_gap * half_gap + square);
  double x = d[first] - d[last] + square / (half_gap + std::copysign(radius, half_gap));
  double bulge = e[first];
  for (int64_t k = first; k < last; ++k) {
    const double r = RotateOntoAxis(x, bulge, rotations[k]);
    const auto [c, s] = rotations[k];
    if (k > first) e[k - 1] = r;
    const double q = s * (d[k + 1] - d[k]) + c * (2 * e[k]);
    d[k] += s * q;
    d[k + 1] -= s * q;
    x = e[k] = c * q - e[k];
    if (k + 1 == last) break;
    bulge = s * e[k + 1];
    e[k + 1] *= c;
  }
}

}  // namespace

bool SymmetricEigen(const Job& job) {
  const Machine& machine = job.machine;
  const int64_t n = job.operands[0].rows;
  const Matrix a = job.space.Take(n, RoundUp(n, kLine));
  const Matrix vectors = job.space.Take(4, a.columns);
  const Bands bands = Bands::In(job.space, n);
  double* taus = job.space.Array(n);
  auto* order = job.space.Array<int64_t>(n);
  const Reflector reflector(job.space, n, n);
  Basis basis(job.space, n);
  if (job.space.only_counts()) return true;

  LoadSymmetric(machine, a, job.operands[0]);
  const double scale = machine.Normalize(a);
  if (std::isnan(scale)) return false;
  Tridiagonalize(machine.routines, a, vectors, bands, taus);
  reflector.Form(machine, a.Block(0, 1, n - 1, n - 1), taus, basis.Reset().From(1, 1));
  const auto sweep = [&](int64_t first, int64_t last) {
    Sweep(bands, first, last, basis.AddSweep(machine, first, last));
  };
  if (!bands.Diagonalize(sweep)) return false;

  const Matrix rows = basis.Rows(machine);
  SortPositions(bands.diagonal, n, order);
  for (int64_t i = 0; i < n; ++i) {
    job.results[0](0, i) = scale * bands.diagonal[order[i]];
    const double* vector = rows.Row(order[i]);
    machine.routines.Assign(n, a.Row(i), {SignOfLargest(n, vector), vector});
  }
  machine.Copy(job.results[1], a.Columns(0, n).Transposed());
  return true;
}

}  // namespace pullback::internal::dense
