// Each function is computed from sums, products and solves, with no eigenvalues. Its derivative is
// the same computation on dual numbers: a matrix with its slope in the rows below it.
#include <cmath>

#include "ops/linalg/dense/algorithms.h"
#include "ops/linalg/dense/elimination.h"

namespace pullback::internal::dense {
namespace {

class Duals {
 public:
  explicit Duals(const Job& job)
      : machine_(job.machine),
        n_(job.operands[0].rows),
        has_slope_(job.operands.size() == 2),
        lu_(Elimination::In(job.space, n_)) {
    for (Matrix& matrix : matrices_) matrix = job.space.Take(has_slope_ ? 2 * n_ : n_, n_);
  }

  Matrix ValueOf(const Matrix& a) const { return a.Rows(0, n_); }
  Matrix SlopeOf(const Matrix& a) const { return a.Rows(n_, n_); }

  struct Multiple {
    double factor;
    Matrix matrix;
  };
  // Only the first term may be `to` itself.
  void Combine(const Matrix& to, std::initializer_list<Multiple> terms, double identity = 0) const {
    for (int64_t i = 0; i < to.rows; ++i) {
      if (terms.size() == 0) std::fill_n(to.Row(i), n_, 0);
      for (const Multiple& term : terms) {
        const auto routine = &term == terms.begin() ? &Routines::Assign : &Routines::Add;
        (machine_.routines.*routine)(n_, to.Row(i), {term.factor, term.matrix.Row(i)});
      }
      if (i < n_) to(i, i) += identity;
    }
  }

  void Multiply(const Matrix& to, const Matrix& a, const Matrix& b) const {
    machine_.Multiply(to, Update::kAssign, a, ValueOf(b));
    if (has_slope_) machine_.Multiply(SlopeOf(to), Update::kAdd, ValueOf(a), SlopeOf(b));
  }

  // Replaces b by a⁻¹·b.
  bool Solve(const Matrix& a, const Matrix& b) const {
    if (!lu_.Factor(machine_, ValueOf(a)) || !lu_.Solve(machine_, ValueOf(b))) return false;
    if (!has_slope_) return true;
    machine_.Multiply(SlopeOf(b), Update::kSubtract, SlopeOf(a), ValueOf(b));
    return lu_.Solve(machine_, SlopeOf(b));
  }
  // Of the last matrix solved for: the logarithm of its eigenvalues' geometric mean.
  double LogOfScale() const { return lu_.LogOfMagnitude() / static_cast<double>(n_); }

  // The largest sum of a row's magnitudes, in the value of a − shift·I.
  double Norm(const Matrix& a, double shift = 0) const {
    double norm = 0;
    for (int64_t i = 0; i < n_; ++i) {
      double sum = 0;
      for (int64_t j = 0; j < n_; ++j) sum += std::abs(a.Row(i)[j] - (i == j ? shift : 0));
      norm = std::max(norm, sum);
    }
    return norm;
  }

  // The matrices to work in. The first holds the argument, and then the result.
  Matrix& operator[](size_t i) { return matrices_[i]; }

 private:
  const Machine& machine_;
  int64_t n_;
  bool has_slope_;
  Elimination lu_;
  std::array<Matrix, 7> matrices_;
};

// Padé's approximant of degree 13 to a scaled matrix, and then squares.
bool Exp(Duals& duals) {
  // Up to this norm the approximant and its derivative are exact to rounding.
  constexpr double kLargestNorm = 4.7;
  constexpr auto kTerms = [] {
    std::array<double, 14> terms = {1};
    for (int k = 1; k <= 13; ++k) terms[k] = terms[k - 1] * (14 - k) / (k * (27 - k));
    return terms;
  }();
  auto [x, x2, x4, x6, odd, even, scratch] =
      std::tie(duals[0], duals[1], duals[2], duals[3], duals[4], duals[5], duals[6]);
  const double norm = duals.Norm(x);
  if (std::isinf(2 * norm)) return false;
  const auto halvings = [](double size) {
    return size > kLargestNorm ? std::ilogb(size / kLargestNorm) + 1 : 0;
  };
  int squarings = halvings(norm);
  duals.Combine(x, {{std::ldexp(1, -squarings), x}});
  duals.Multiply(x2, x, x);
  duals.Multiply(x4, x2, x2);
  duals.Multiply(x6, x4, x2);
  // The error follows the norms of the powers, which often grow more slowly. Only a few halvings
  // are undone, since rounding still follows the norm.
  constexpr int kMostUndone = 3;
  const double growth = std::max(std::pow(duals.Norm(x4), 0.25), std::pow(duals.Norm(x6), 1.0 / 6));
  const int undone =
      std::clamp(squarings - halvings(std::ldexp(growth, squarings)), 0, kMostUndone);
  squarings -= undone;
  for (const auto& [matrix, power] : {std::pair(x, 1), {x2, 2}, {x4, 4}, {x6, 6}}) {
    if (undone > 0) duals.Combine(matrix, {{std::ldexp(1, undone * power), matrix}});
  }
  for (const auto& [sum, c] : {std::pair(even, kTerms.data()), std::pair(odd, &kTerms[1])}) {
    duals.Combine(scratch, {{c[12], x6}, {c[10], x4}, {c[8], x2}});
    duals.Multiply(sum, x6, scratch);
    duals.Combine(sum, {{1, sum}, {c[6], x6}, {c[4], x4}, {c[2], x2}}, c[0]);
  }
  duals.Multiply(scratch, x, odd);
  duals.Combine(x, {{1, even}, {1, scratch}});
  duals.Combine(even, {{1, even}, {-1, scratch}});
  if (!duals.Solve(even, x)) return false;
  for (int i = 0; i < squarings; ++i) {
    duals.Multiply(scratch, x, x);
    std::swap(x, scratch);
  }
  return true;
}

// Denman and Beavers' iteration, in which y tends to the root and z to its inverse. Scaling by
// their determinants shortens its start. It does not converge at a negative eigenvalue.
bool Sqrt(Duals& duals) {
  constexpr int kMostSteps = 50;
  // Each step squares the error, so two in a row that change this little leave none.
  constexpr double kSmallChange = 1e-5;
  auto [y, z, next_y, next_z] = std::tie(duals[0], duals[1], duals[2], duals[3]);
  const Matrix difference = duals[4];
  const auto is_near = [&](const Matrix& next, const Matrix& last) {
    duals.Combine(duals.ValueOf(difference), {{1, next}, {-1, last}});
    return duals.Norm(difference) <= kSmallChange * duals.Norm(next);
  };
  duals.Combine(z, {}, 1);
  for (int step = 0, small_steps = 0; step < kMostSteps; ++step) {
    duals.Combine(next_y, {}, 1);
    duals.Combine(next_z, {}, 1);
    if (!duals.Solve(z, next_y)) return false;
    const double log_of_z = duals.LogOfScale();
    if (!duals.Solve(y, next_z)) return false;
    const double scale = small_steps > 0 ? 1 : std::exp(-(log_of_z + duals.LogOfScale()) / 2);
    duals.Combine(next_y, {{0.5 / scale, next_y}, {0.5 * scale, y}});
    duals.Combine(next_z, {{0.5 / scale, next_z}, {0.5 * scale, z}});
    small_steps = is_near(next_y, y) && is_near(next_z, z) ? small_steps + 1 : 0;
    std::swap(y, next_y);
    std::swap(z, next_z);
    if (small_steps == 2) return true;
  }
  return false;
}

// Roots until the matrix is near I, and then log x = 2·atanh z for z = (x + I)⁻¹·(x − I).
bool Log(Duals& duals) {
  constexpr int kMostRoots = 1100;
  constexpr double kNear = 0.25;  // So the norm of z is at most 1/7.
  constexpr int kLastPower = 21;
  auto [x, z, z2, sum, scratch] = std::tie(duals[0], duals[1], duals[2], duals[3], duals[4]);
  int roots = 0;
  for (; duals.Norm(x, 1) > kNear; ++roots) {
    if (roots == kMostRoots || !Sqrt(duals)) return false;
  }
  duals.Combine(z, {{1, x}}, -1);
  duals.Combine(x, {{1, x}}, 1);
  if (!duals.Solve(x, z)) return false;
  duals.Multiply(z2, z, z);
  duals.Combine(sum, {{1.0 / kLastPower, z2}}, 1.0 / (kLastPower - 2));
  for (int power = kLastPower - 4; power > 0; power -= 2) {
    duals.Multiply(scratch, z2, sum);
    duals.Combine(sum, {{1, scratch}}, 1.0 / power);
  }
  duals.Multiply(x, z, sum);
  duals.Combine(x, {{std::ldexp(2, roots), x}});
  return true;
}

}  // namespace

bool MatrixFunction(const Job& job) {
  Duals duals(job);
  if (job.space.only_counts()) return true;
  if (std::isnan(job.machine.Largest(job.operands[0]))) return false;
  const bool has_slope = job.operands.size() == 2;
  const Matrix& x = duals[0];
  job.machine.Copy(duals.ValueOf(x), job.operands[0]);
  if (has_slope) job.machine.Copy(duals.SlopeOf(x), job.operands[1]);
  const auto& function = job.attributes.Get<std::string>("function");
  if (!(function == "exp" ? Exp : (function == "sqrt" ? Sqrt : Log))(duals)) return false;
  job.machine.Copy(job.results[0], has_slope ? duals.SlopeOf(x) : duals.ValueOf(x));
  return true;
}

}  // namespace pullback::internal::dense
