#include "ops/linalg/dense/reflections.h"

#include <cmath>

#include "ops/linalg/dense/algorithms.h"

namespace pullback::internal::dense {
namespace {

constexpr int64_t kPanelRows = 32;
// These stay in L2 from one product of a panel to the other.
constexpr int64_t kRowsAtOnce = 48;

}  // namespace

Reflection Reflect(const Routines& routines, int64_t n, double* x) {
  // Far below rounding, and far above the squares that underflow.
  constexpr double kNegligibleSquare = 1e-280;
  const double first = std::exchange(x[0], 1);
  const double rest = routines.Dot(n - 1, x + 1, x + 1);
  Reflection reflection = {0, first, 0};
  if (rest > kNegligibleSquare) {
    const double image = -std::copysign(std::sqrt(first * first + rest), first);
    reflection = {(image - first) / image, image, 1 / (first - image)};
  }
  routines.Assign(n - 1, x + 1, {reflection.scale, x + 1});
  return reflection;
}

Reflector::Reflector(Space& space, int64_t rows, int64_t columns)
    : panel_(space.Take(std::min(rows, kPanelRows), columns)),
      transposed_(space.Take(columns, panel_.rows)),
      overlaps_(space.Take(panel_.rows, panel_.rows)),
      projections_(space.Take(rows, panel_.rows)),
      taus_(space.Array(rows)) {}

// The product of a panel V is I − Vᵀ·T⁻¹·V, where T is a triangle of V·Vᵀ with 1/τ on its diagonal.
void Reflector::Apply(const Machine& machine, const Matrix& vectors, const double* taus,
                      bool backwards, const Matrix& x) const {
  if (x.rows == 0) return;
  const int64_t count = vectors.rows;
  const Matrix v = panel_.Block(0, 0, count, x.columns);
  const Matrix transposed = transposed_.Block(0, 0, x.columns, count);
  const Matrix t = overlaps_.Block(0, 0, count, count);
  machine.Copy(v, vectors);
  for (int64_t i = 0; i < count; ++i) std::fill_n(v.Row(i), i, 0);
  machine.Copy(transposed, v.Transposed());
  machine.Multiply(t, Update::kAssign, v, transposed);
  for (int64_t i = 0; i < count; ++i) t(i, i) = 1 / taus[i];
  machine.Substitute({t, backwards}, v);
  machine.InParts(x.rows, kRowsAtOnce, 2 * x.size() * count,
                  [&](const Machine& alone, int64_t first, int64_t rows) {
                    const Matrix projections = projections_.Block(first, 0, rows, count);
                    alone.Multiply(projections, Update::kAssign, x.Rows(first, rows), transposed);
                    alone.Multiply(x.Rows(first, rows), Update::kSubtract, projections, v);
                  });
}

void Reflector::Factor(const Machine& machine, const Matrix& a, const Matrix& l,
                       const Matrix& q) const {
  const Routines& routines = machine.routines;
  Fill(l, 0);
  for (int64_t first = 0; first < a.rows; first += kPanelRows) {
    const int64_t end = std::min(first + kPanelRows, a.rows);
    for (int64_t k = first; k < end; ++k) {
      const int64_t length = a.columns - k;
      const Reflection reflection = Reflect(routines, length, &a(k, k));
      taus_[k] = reflection.tau;
      std::copy_n(a.Row(k), k, l.Row(k));
      l(k, k) = reflection.image;
      for (int64_t i = k + 1; i < end; ++i) {
        const double along = routines.Dot(length, &a(i, k), &a(k, k));
        routines.Add(length, &a(i, k), {-reflection.tau * along, &a(k, k)});
      }
    }
    Apply(machine, a.From(first, first).Rows(0, end - first), taus_ + first, false,
          a.From(end, first));
  }
  Form(machine, a, taus_, q);
}

void Reflector::Form(const Machine& machine, const Matrix& vectors, const double* taus,
                     const Matrix& q) const {
  SetIdentity(q);
  for (int64_t first = RoundUp(q.rows, kPanelRows); (first -= kPanelRows) >= 0;) {
    Apply(machine, vectors.From(first, first).Rows(0, std::min(kPanelRows, q.rows - first)),
          taus + first, true, q.From(first, first));
  }
}

// As the transpose, a = l·q. The columns beyond a square are projected on q.
bool Qr(const Job& job) {
  const Machine& machine = job.machine;
  const Matrix& given = job.operands[0];
  const Matrix& r = job.results[1];
  const int64_t k = r.rows;
  const Matrix a = job.space.Take(k, given.rows);
  const Matrix l = job.space.Take(k, k);
  const Matrix q = job.space.Take(k, given.rows);
  const Reflector reflector(job.space, k, given.rows);
  double* scales = job.space.Array(k);
  double* signs = job.space.Array(k);
  if (job.space.only_counts()) return true;
  if (std::isnan(machine.Largest(given.From(0, k)))) return false;
  machine.Copy(a, given.Columns(0, k).Transposed());
  for (int64_t i = 0; i < k; ++i) {
    scales[i] = machine.Normalize(a.Rows(i, 1));
    if (std::isnan(scales[i])) return false;
  }
  reflector.Factor(machine, a, l, q);
  for (int64_t i = 0; i < k; ++i) {
    signs[i] = l(i, i) < 0 ? -1 : 1;
    machine.routines.Assign(q.columns, q.Row(i), {signs[i], q.Row(i)});
    for (int64_t j = 0; j <= i; ++j) l(i, j) *= signs[j] * scales[i];
  }
  machine.Copy(job.results[0], q.Transposed());
  machine.Copy(r.Columns(0, k), l.Transposed());
  machine.Multiply(r.From(0, k), Update::kAssign, q, given.From(0, k));
  return true;
}

}  // namespace pullback::internal::dense
