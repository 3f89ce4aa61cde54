// Eigen's decompositions branch on their elements, to pivot or to give up. For Real they are
// replaced by ones with the members that solve systems. Those need full rank: nothing is known
// about a traced matrix, so info() is always Success, and a factorization that fails gives NaN.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>

#include "pullback/ops/linear_algebra.h"
#include "pullback/real/matrix.h"

namespace pullback::tracing {

// Replaces x by the solution for a triangle of `a`, where `mode` is Eigen's.
template <typename A, typename X>
void Substitute(const A& a, int mode, X&& x) {  // NOLINT(*-missing-std-forward): it may be a view.
  const auto at = [&](Eigen::Index step) {
    return (mode & Eigen::Lower) != 0 ? step : a.cols() - 1 - step;
  };
  for (Eigen::Index k = 0; k < x.cols(); ++k) {
    for (Eigen::Index step = 0; step < a.cols(); ++step) {
      const Eigen::Index i = at(step);
      for (Eigen::Index j = 0; j < step; ++j) x(i, k) -= a(i, at(j)) * x(at(j), k);
      if ((mode & Eigen::UnitDiag) == 0) x(i, k) /= a(i, i);
    }
  }
}

// Makes `a` upper triangular by Householder's reflections, and applies them to b too.
template <typename A, typename B>
void Triangularize(A& a, B& b) {
  for (Eigen::Index k = 0; k < a.cols(); ++k) {
    Eigen::VectorX<typename A::Scalar> v = a.col(k).tail(a.rows() - k);
    const Real norm = Where(v[0] < 0, -1, 1) * v.norm();
    v[0] += norm;
    const auto reflect = [&](auto column) { column -= v * (v.dot(column) / (norm * v[0])); };
    for (Eigen::Index j = k; j < a.cols(); ++j) reflect(a.col(j).tail(v.size()));
    for (Eigen::Index j = 0; j < b.cols(); ++j) reflect(b.col(j).tail(v.size()));
  }
}

// Exact for a square matrix, and by least squares for a tall one.
template <typename X, typename A, typename B>
X SolveDirectly(A a, B b) {
  const int64_t n = a.cols();
  if (a.rows() < n) return X::Constant(n, b.cols(), std::numeric_limits<double>::quiet_NaN());
  if constexpr (A::RowsAtCompileTime != A::ColsAtCompileTime ||
                A::RowsAtCompileTime == Eigen::Dynamic) {
    if (a.rows() > n) {
      Triangularize(a, b);
      Substitute(a, Eigen::Upper, b);
      return b.topRows(n);
    }
  }
  const auto solve = [&](const Values& x) {
    return Solve(Reshape(x[0], {n, n}), Reshape(x[1], {n, b.cols()}));
  };
  return FromRowMajorOrder<X>(ApplyOp(solve, {InRowMajorOrder(a), InRowMajorOrder(b)}, b.size()), n,
                              b.cols());
}

// What the decompositions share. `Self` may replace Factor and SolveFor.
template <typename Self, typename Matrix>
class Decomposition {
 public:
  using MatrixType = Matrix;
  using Scalar = Real;

  Decomposition() = default;
  template <typename Derived>
  explicit Decomposition(const Eigen::EigenBase<Derived>& a)
      : factored_(Self::Factor(a.derived())) {}

  template <typename Derived>
  Self& compute(const Eigen::EigenBase<Derived>& a) {
    return static_cast<Self&>(*this) = Self(a);
  }

  template <typename B>
  auto solve(const Eigen::MatrixBase<B>& b) const {
    eigen_assert(b.rows() == rows());
    using X = Eigen::Matrix<Real, Matrix::ColsAtCompileTime, B::ColsAtCompileTime>;
    return Self::template SolveFor<X>(factored_, b.template cast<Real>().eval());
  }
  template <typename B>
  void solveInPlace(const Eigen::MatrixBase<B>& b) const {
    b.const_cast_derived() = solve(b);
  }
  Matrix inverse() const { return solve(Matrix::Identity(rows(), cols())); }

  Eigen::ComputationInfo info() const { return Eigen::Success; }
  Eigen::Index rows() const { return factored_.rows(); }
  Eigen::Index cols() const { return factored_.cols(); }

 protected:
  static Matrix Factor(const Matrix& a) { return a; }
  template <typename X, typename B>
  static X SolveFor(const Matrix& a, const B& b) {
    return SolveDirectly<X>(a, b);
  }

  Matrix factored_;
};

template <typename Self, typename Matrix>
class Lu : public Decomposition<Self, Matrix> {
 public:
  using Decomposition<Self, Matrix>::Decomposition;

  Real determinant() const {
    const auto op = [&](const Values& x) {
      return Determinant(Reshape(x[0], {this->rows(), this->cols()}));
    };
    return ApplyOp(op, {InRowMajorOrder(this->factored_)}, 1)[0];
  }
};

template <int kSide, int kMode>
struct TriangularSolver {
  template <typename Lhs, typename Rhs>
  static void run(const Lhs& a, Rhs& b) {
    if constexpr (kSide == Eigen::OnTheLeft) {
      Substitute(a, kMode, b);
    } else {
      Substitute(a.transpose(), kMode ^ Eigen::Lower ^ Eigen::Upper, b.transpose());
    }
  }
};

}  // namespace pullback::tracing

namespace Eigen {

template <pullback::tracing::OfReals M>
class PartialPivLU<M> : public pullback::tracing::Lu<PartialPivLU<M>, M> {
  using PartialPivLU::Lu::Lu;
};

template <pullback::tracing::OfReals M>
class FullPivLU<M> : public pullback::tracing::Lu<FullPivLU<M>, M> {
  using FullPivLU::Lu::Lu;
};

template <pullback::tracing::OfReals M>
class HouseholderQR<M> : public pullback::tracing::Decomposition<HouseholderQR<M>, M> {
  using HouseholderQR::Decomposition::Decomposition;
};

template <pullback::tracing::OfReals M>
class ColPivHouseholderQR<M> : public pullback::tracing::Decomposition<ColPivHouseholderQR<M>, M> {
  using ColPivHouseholderQR::Decomposition::Decomposition;
};

template <pullback::tracing::OfReals M>
class FullPivHouseholderQR<M>
    : public pullback::tracing::Decomposition<FullPivHouseholderQR<M>, M> {
  using FullPivHouseholderQR::Decomposition::Decomposition;
};

template <pullback::tracing::OfReals M, int kTriangle>
class LDLT<M, kTriangle> : public pullback::tracing::Decomposition<LDLT<M, kTriangle>, M> {
  using Base = pullback::tracing::Decomposition<LDLT, M>;
  friend Base;
  using Base::Base;

  static M Factor(const M& a) { return a.template selfadjointView<kTriangle>(); }
};

template <pullback::tracing::OfReals M, int kTriangle>
class LLT<M, kTriangle> : public pullback::tracing::Decomposition<LLT<M, kTriangle>, M> {
  using Base = pullback::tracing::Decomposition<LLT, M>;
  friend Base;

 public:
  using Base::Base;

  auto matrixL() const { return this->factored_.template triangularView<Lower>(); }
  auto matrixU() const { return this->factored_.transpose().template triangularView<Upper>(); }
  // L or U, in the triangle that was read.
  const M& matrixLLT() const { return this->factored_; }

 private:
  // L in the lower triangle, and U in the upper.
  static M Factor(const M& a) {
    namespace tracing = pullback::tracing;
    const auto op = [&](const pullback::Values& x) {
      const pullback::Value given = Reshape(x[0], {a.rows(), a.cols()});
      return pullback::Cholesky(kTriangle == Lower ? given : pullback::Transpose(given));
    };
    const M l = tracing::FromRowMajorOrder<M>(
        tracing::ApplyOp(op, {tracing::InRowMajorOrder(a)}, a.size()), a.rows(), a.cols());
    return l.template selfadjointView<Lower>();
  }
  template <typename X>
  static X SolveFor(const M& factors, X x) {
    pullback::tracing::Substitute(factors, Lower, x);
    pullback::tracing::Substitute(factors, Upper, x);
    return x;
  }
};

namespace internal {

// Eigen's loops skip the zeros of a right-hand side.
template <typename Lhs, pullback::tracing::OfReals Rhs, int kSide, int kMode>
struct triangular_solver_selector<Lhs, Rhs, kSide, kMode, NoUnrolling, 1>
    : pullback::tracing::TriangularSolver<kSide, kMode> {};
template <typename Lhs, pullback::tracing::OfReals Rhs, int kSide, int kMode>
struct triangular_solver_selector<Lhs, Rhs, kSide, kMode, NoUnrolling, Dynamic>
    : pullback::tracing::TriangularSolver<kSide, kMode> {};

}  // namespace internal
}  // namespace Eigen
