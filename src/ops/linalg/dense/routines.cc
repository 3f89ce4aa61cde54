#include "ops/linalg/dense/routines.h"

#include <Eigen/Core>
#include <limits>

namespace pullback::internal::dense {
namespace {

using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;

auto ArrayAt(const double* x, int64_t n) { return Eigen::ArrayXd::Map(x, n); }
auto ArrayAt(double* x, int64_t n) { return Eigen::ArrayXd::Map(x, n); }
auto ArrayAt(Term x, int64_t n) { return x.factor * ArrayAt(x.array, n); }
auto MatrixAt(const Matrix& a) {
  return RowMajor::Map(a.data, a.rows, a.columns, Strides(a.stride, a.column_stride));
}

class Portable final : public Routines {
 public:
  void Multiply(const Matrix& c, double factor, const Matrix& a, const Matrix& b,
                bool accumulates) const override {
    const RowMajor product = RowMajor(MatrixAt(a)) * RowMajor(MatrixAt(b));
    if (!accumulates) Fill(c, 0);
    MatrixAt(c) += factor * product;
  }

  double Dot(int64_t n, const double* x, const double* y) const override {
    return (ArrayAt(x, n) * ArrayAt(y, n)).sum();
  }
  double Largest(int64_t n, const double* x) const override {
    if (!ArrayAt(x, n).allFinite()) return std::numeric_limits<double>::quiet_NaN();
    return n == 0 ? 0 : ArrayAt(x, n).abs().maxCoeff();
  }
  void Assign(int64_t n, double* y, Term x) const override { ArrayAt(y, n) = ArrayAt(x, n); }
  void Add(int64_t n, double* y, Term x) const override { ArrayAt(y, n) += ArrayAt(x, n); }
  double AddAndDot(int64_t n, double* y, Term a, Term b, const double* z) const override {
    ArrayAt(y, n) += ArrayAt(a, n) + ArrayAt(b, n);
    return Dot(n, y, z);
  }

  void Rotate(const Matrix& a, std::span<const Rotation> rotations) const override {
    using Line = Eigen::Array<double, kLine, 1>;
    for (int64_t i = 0; const auto [c, s] : rotations) {
      for (int64_t j = 0; j < a.columns; j += kLine) {
        const Line x = Line::Map(&a(i, j));
        const Line y = Line::Map(&a(i + 1, j));
        Line::Map(&a(i, j)) = c * x + s * y;
        Line::Map(&a(i + 1, j)) = c * y - s * x;
      }
      ++i;
    }
  }
};

}  // namespace

const Routines& PortableRoutines() {
  static constexpr Portable kRoutines;
  return kRoutines;
}

}  // namespace pullback::internal::dense
