// Reflections make the matrix square and then bidiagonal, and Golub and Kahan's QR steps diagonal.
#include "ops/linalg/dense/algorithms.h"
#include "ops/linalg/dense/reflections.h"
#include "ops/linalg/dense/rotations.h"

namespace pullback::internal::dense {
namespace {

// A step subtracts u·yᵀ for its left reflection and x·vᵀ for its right one. One pass over the rows
// subtracts what is due, finds x, and sums what the next y needs.
class Bidiagonalization {
 public:
  Bidiagonalization(Space& space, int64_t n)
      : a(space.Take(n, RoundUp(n, kLine))),
        left(space.Take(n, n)),
        bands(Bands::In(space, n)),
        left_taus(space.Array(n)),
        right_taus(space.Array(n)),
        vectors_(space.Take(5, a.columns)) {}

  void Run(const Routines& routines) {
    const int64_t n = a.rows;
    const int64_t width = a.columns;
    Fill(a.From(0, n), 0);
    Fill(vectors_, 0);
    std::tie(x_, y_, v_, next_v_, sum_) = std::tuple(
        vectors_.Row(0), vectors_.Row(1), vectors_.Row(2), vectors_.Row(3), vectors_.Row(4));
    Pass(routines, 0, x_, 0);
    for (int64_t k = 0; k < n; ++k) {
      const Reflection down = Reflect(routines, n - k, &left(k, k));
      bands.diagonal[k] = down.image;
      left_taus[k] = down.tau;
      if (k + 1 == n) break;
      double* row = a.Row(k);
      routines.Add(width, row, {-x_[k], v_});
      routines.Assign(width, y_, {down.tau, row});
      routines.Add(width, y_, {down.tau * down.scale, sum_});
      std::fill_n(y_, k + 1, 0);
      routines.Add(width, row, {-1, y_});
      const Reflection across = Reflect(routines, width - k - 1, row + k + 1);
      bands.beside[k] = across.image;
      right_taus[k] = across.tau;
      std::copy(row + k + 1, row + width, std::fill_n(next_v_, k + 1, 0));
      Pass(routines, k + 1, left.Row(k), across.tau);
    }
  }

  Matrix a;     // Padded with zeros. A row keeps its right reflection, after the diagonal.
  Matrix left;  // The left reflections.
  Bands bands;
  double* left_taus;
  double* right_taus;

 private:
  // Prepares step k, and gathers its column into `left`.
  void Pass(const Routines& routines, int64_t k, const double* u, double tau) {
    const int64_t j = k / kLine * kLine;
    const int64_t width = a.columns - j;
    std::fill_n(sum_, a.columns, 0);
    double owed = 0;  // The rows in the sum have yet to lose x·vᵀ.
    for (int64_t i = k; i < a.rows; ++i) {
      x_[i] =
          tau * routines.AddAndDot(width, &a(i, j), {-x_[i], v_ + j}, {-u[i], y_ + j}, next_v_ + j);
      const double element = left(k, i) = a(i, k) - x_[i];
      if (i == k) continue;
      routines.Add(width, sum_ + j, {element, &a(i, j)});
      owed += element * x_[i];
    }
    routines.Add(width, sum_ + j, {-owed, next_v_ + j});
    std::swap(v_, next_v_);
  }

  Matrix vectors_;
  double* x_ = nullptr;
  double* y_ = nullptr;
  double* v_ = nullptr;
  double* next_v_ = nullptr;
  double* sum_ = nullptr;  // Of the later rows, each times its element in the step's column.
};

// The rotations of a step, on the rows of uᵀ and of vᵀ.
struct Turns {
  Rotation* left;
  Rotation* right;
};

// Demmel and Kahan's step without a shift, which takes a zero on the diagonal to the last row.
void SweepWithoutShift(const Bands& bands, int64_t first, int64_t last, Turns turns) {
  double* d = bands.diagonal;
  double* e = bands.beside;
  Rotation left = {1, 0};
  Rotation right = {1, 0};
  for (int64_t k = first; k < last; ++k) {
    const double r = RotateOntoAxis(d[k] * right.c, e[k], right);
    if (k > first) e[k - 1] = left.s * r;
    d[k] = RotateOntoAxis(left.c * r, d[k + 1] * right.s, left);
    turns.left[k] = left;
    turns.right[k] = right;
  }
  e[last - 1] = d[last] * right.c * left.s;
  d[last] *= right.c * left.c;
}

// The shift is the lesser singular value of the last two rows.
void SweepWithShift(const Bands& bands, int64_t first, int64_t last, Turns turns) {
  double* d = bands.diagonal;
  double* e = bands.beside;
  const double p = std::abs(d[last - 1]);
  const double q = std::abs(d[last]);
  const double greater = (std::hypot(p + q, e[last - 1]) + std::hypot(p - q, e[last - 1])) / 2;
  const double shift = p / greater * q;
  double x = (std::abs(d[first]) - shift) * (std::copysign(1, d[first]) + shift / d[first]);
  double bulge = e[first];
  for (int64_t k = first; k < last; ++k) {
    const double r = RotateOntoAxis(x, bulge, turns.right[k]);
    const Rotation right = turns.right[k];
    if (k > first) e[k - 1] = r;
    const double above = right.c * e[k] - right.s * d[k];
    const double next = right.c * d[k + 1];
    d[k] = RotateOntoAxis(right.c * d[k] + right.s * e[k], right.s * d[k + 1], turns.left[k]);
    const Rotation left = turns.left[k];
    x = e[k] = left.c * above + left.s * next;
    d[k + 1] = left.c * next - left.s * above;
    if (k + 1 == last) break;
    bulge = left.s * e[k + 1];
    e[k + 1] *= left.c;
  }
}

void Sweep(const Routines& routines, const Bands& bands, int64_t first, int64_t last, Turns turns) {
  const double rounding =
      0x1p-53 * std::max(routines.Largest(last - first + 1, bands.diagonal + first),
                         routines.Largest(last - first, bands.beside + first));
  bool singular = false;
  for (double& element : std::span(bands.diagonal + first, bands.diagonal + last + 1)) {
    if (std::abs(element) <= rounding) element = 0;
    singular |= element == 0;
  }
  (singular ? SweepWithoutShift : SweepWithShift)(bands, first, last, turns);
}

// a = leftᵀ·diag(values)·right, with the values in descending order.
class SquareSvd {
 public:
  SquareSvd(Space& space, int64_t n)
      : reduced_(space, n), left_(space, n), right_(space, n), order_(space.Array<int64_t>(n)) {}

  // Where a is given.
  Matrix matrix() const { return reduced_.a.Columns(0, reduced_.a.rows); }
  Matrix left() const { return reduced_.left; }
  Matrix right() const { return matrix(); }

  bool Run(const Machine& machine, const Reflector& reflector, double* values) {
    const int64_t n = reduced_.a.rows;
    reduced_.Run(machine.routines);
    reflector.Form(machine, reduced_.left, reduced_.left_taus, left_.Reset());
    reflector.Form(machine, reduced_.a.Block(0, 1, n - 1, n - 1), reduced_.right_taus,
                   right_.Reset().From(1, 1));
    const Bands& bands = reduced_.bands;
    const auto sweep = [&](int64_t first, int64_t last) {
      Sweep(machine.routines, bands, first, last,
            {left_.AddSweep(machine, first, last), right_.AddSweep(machine, first, last)});
    };
    if (!bands.Diagonalize(sweep)) return false;

    const Matrix left_rows = left_.Rows(machine);
    const Matrix right_rows = right_.Rows(machine);
    for (int64_t i = 0; i < n; ++i) values[i] = -std::abs(bands.diagonal[i]);
    SortPositions(values, n, order_);
    for (int64_t i = 0; i < n; ++i) {
      const double value = bands.diagonal[order_[i]];
      values[i] = std::abs(value);
      machine.routines.Assign(n, left().Row(i), {value < 0 ? -1.0 : 1, left_rows.Row(order_[i])});
      std::copy_n(right_rows.Row(order_[i]), n, right().Row(i));
    }
    return true;
  }

 private:
  Bidiagonalization reduced_;
  Basis left_;
  Basis right_;
  int64_t* order_;
};

}  // namespace

// Of the matrix or its transpose, whichever is wide.
bool Svd(const Job& job) {
  const Machine& machine = job.machine;
  const bool tall = job.operands[0].rows > job.operands[0].columns;
  const Matrix given = tall ? job.operands[0].Transposed() : job.operands[0];
  const int64_t k = given.rows;
  const bool is_square = k == given.columns;
  SquareSvd square(job.space, k);
  const Matrix wide = is_square ? square.right() : job.space.Take(k, given.columns);
  const Matrix q = job.space.Take(is_square ? 0 : k, given.columns);
  const Reflector reflector(job.space, k, given.columns);
  if (job.space.only_counts()) return true;

  machine.Copy(wide, given);
  const double scale = machine.Normalize(wide);
  if (std::isnan(scale)) return false;
  if (!is_square) reflector.Factor(machine, wide, square.matrix(), q);
  double* values = job.results[1].data;
  if (!square.Run(machine, reflector, values)) return false;
  if (!is_square) machine.Multiply(wide, Update::kAssign, square.right(), q);

  machine.routines.Assign(k, values, {scale, values});
  const Matrix u = tall ? wide : square.left();
  const Matrix v = tall ? square.left() : wide;
  for (int64_t i = 0; i < k; ++i) {
    const double sign = SignOfLargest(v.columns, v.Row(i));
    for (const Matrix& a : {u, v}) machine.routines.Assign(a.columns, a.Row(i), {sign, a.Row(i)});
  }
  machine.Copy(job.results[0], u.Transposed());
  machine.Copy(job.results[2], v.Transposed());
  return true;
}

}  // namespace pullback::internal::dense
