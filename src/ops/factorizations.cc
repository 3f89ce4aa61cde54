#include "ops/factorizations.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <limits>

#include "graph/convert.h"

namespace pullback::internal {
namespace {

using Matrix = Eigen::MatrixXd;
using Matrices = std::vector<Matrix>;
using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// An item of the batch is a matrix, a vector or a scalar.
RowMajor ItemLike(const TensorView& batch) {
  return {batch.rank() > 1 ? batch.shape()[1] : 1, batch.rank() > 2 ? batch.shape()[2] : 1};
}

// `compute` returns nothing for an item that it cannot factorize, whose results are then NaN.
HostKernel ForEachItem(Matrices (*compute)(const Attributes&, const Matrices&)) {
  return [compute](const Attributes& attributes, std::span<const TensorView> operands,
                   std::span<const MutableTensorView> results) {
    const DType dtype = results[0].dtype();
    for (int64_t item = 0; item < results[0].shape()[0]; ++item) {
      Matrices given;
      for (const TensorView& operand : operands) {
        RowMajor matrix = ItemLike(operand);
        FindConverter(dtype, kFloat64)(
            static_cast<const std::byte*>(operand.data()) + item * matrix.size() * SizeOf(dtype),
            matrix.data(), matrix.size());
        given.emplace_back(matrix);
      }
      const Matrices computed = compute(attributes, given);
      for (size_t i = 0; i < results.size(); ++i) {
        RowMajor matrix = ItemLike(results[i]);
        if (computed.empty())
          matrix.fill(std::numeric_limits<double>::quiet_NaN());
        else
          matrix = computed[i];
        FindConverter(kFloat64, dtype)(
            matrix.data(),
            static_cast<std::byte*>(results[i].data()) + item * matrix.size() * SizeOf(dtype),
            matrix.size());
      }
    }
  };
}

Matrix LowerTriangle(const Matrix& a) { return a.triangularView<Eigen::Lower>(); }
bool IsInvertibleTriangle(const Matrix& a) {
  return a.allFinite() && (a.diagonal().array() != 0).all();
}

Matrices Cholesky(const Attributes& /*attributes*/, const Matrices& given) {
  const Eigen::LLT<Matrix> factorization(given[0]);
  Matrix lower = factorization.matrixL();
  if (factorization.info() != Eigen::Success || !lower.allFinite()) return {};
  return {std::move(lower)};
}

Matrices Solve(const Attributes& attributes, const Matrices& given) {
  const auto& triangle = attributes.Get<std::string>("triangle");
  if (triangle == "none") {
    const Eigen::PartialPivLU<Matrix> lu(given[0]);
    return IsInvertibleTriangle(lu.matrixLU()) ? Matrices{lu.solve(given[1])} : Matrices();
  }
  const bool lower = triangle == "lower";
  if (!IsInvertibleTriangle(LowerTriangle(lower ? given[0] : given[0].transpose()))) return {};
  if (lower) return {given[0].triangularView<Eigen::Lower>().solve(given[1])};
  return {given[0].triangularView<Eigen::Upper>().solve(given[1])};
}

Matrices Determinant(const Attributes& /*attributes*/, const Matrices& given) {
  const auto scalar = [](double value) -> Matrix { return Matrix::Constant(1, 1, value); };
  if (given[0].size() == 0) return {scalar(1), scalar(1), scalar(0)};
  if (!given[0].allFinite()) return {};
  const Eigen::PartialPivLU<Matrix> lu(given[0]);
  const Eigen::ArrayXd pivots = lu.matrixLU().diagonal();
  return {scalar(lu.determinant()),
          scalar(static_cast<double>(lu.permutationP().determinant()) * pivots.sign().prod()),
          scalar(pivots.abs().log().sum())};
}

// det(A)·A⁻ᵀ is accurate however near to singular A is, so a zero pivot can simply be made tiny.
Matrices Cofactors(const Attributes& /*attributes*/, const Matrices& given) {
  if (!given[0].allFinite()) return {};
  const Eigen::PartialPivLU<Matrix> lu(given[0]);
  Matrix factors = lu.matrixLU();
  const double largest = factors.cwiseAbs().maxCoeff();
  for (double& pivot : factors.diagonal())
    pivot = pivot != 0 ? pivot : 1e-30 * (largest > 0 ? largest : 1);
  Matrix inverse = lu.permutationP();
  factors.triangularView<Eigen::UnitLower>().solveInPlace(inverse);
  factors.triangularView<Eigen::Upper>().solveInPlace(inverse);
  return {static_cast<double>(lu.permutationP().determinant()) * factors.diagonal().prod() *
          inverse.transpose()};
}

Matrices SymmetricEigen(const Attributes& /*attributes*/, const Matrices& given) {
  if (!LowerTriangle(given[0]).allFinite()) return {};
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(given[0]);
  if (solver.info() != Eigen::Success) return {};
  Matrix vectors = solver.eigenvectors();
  for (auto vector : vectors.colwise()) {
    if (-vector.minCoeff() > vector.maxCoeff()) vector = -vector;
  }
  return {solver.eigenvalues(), std::move(vectors)};
}

}  // namespace

HostKernel CholeskyKernel() { return ForEachItem(Cholesky); }
HostKernel SolveKernel() { return ForEachItem(Solve); }
HostKernel DeterminantKernel() { return ForEachItem(Determinant); }
HostKernel CofactorKernel() { return ForEachItem(Cofactors); }
HostKernel SymmetricEigenKernel() { return ForEachItem(SymmetricEigen); }

}  // namespace pullback::internal
