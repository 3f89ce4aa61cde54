#include "ops/linalg/factorizations.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <limits>

#include "base/convert.h"

namespace pullback::internal {
namespace {

// Matrices with no side longer than this are factorized on the stack.
constexpr int kLongestStackSide = 16;

bool FitsTheStack(const Extents& batch) {
  return std::all_of(batch.begin() + 1, batch.end(),
                     [](int64_t side) { return side <= kLongestStackSide; });
}

// Each computation returns nothing for an item that it cannot factorize, whose results are then
// NaN.
template <int kMost>
struct Factorizations {
  using Matrix =
      Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::ColMajor, kMost, kMost>;
  using RowMajor =
      Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor, kMost, kMost>;
  using Matrices = absl::InlinedVector<Matrix, 3>;

  // An item of the batch is a matrix, a vector or a scalar.
  static RowMajor ItemLike(const TensorView& batch) {
    return {batch.rank() > 1 ? batch.shape()[1] : 1, batch.rank() > 2 ? batch.shape()[2] : 1};
  }

  static void ForEachItem(Matrices (*compute)(const Attributes&, const Matrices&),
                          const Attributes& attributes, std::span<const TensorView> operands,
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
        if (computed.empty()) {
          matrix.fill(std::numeric_limits<double>::quiet_NaN());
        } else {
          matrix = computed[i];
        }
        FindConverter(kFloat64, dtype)(
            matrix.data(),
            static_cast<std::byte*>(results[i].data()) + item * matrix.size() * SizeOf(dtype),
            matrix.size());
      }
    }
  }

  static Matrix LowerTriangle(const Matrix& a) { return a.template triangularView<Eigen::Lower>(); }
  static bool IsInvertibleTriangle(const Matrix& a) {
    return a.allFinite() && (a.diagonal().array() != 0).all();
  }

  static Matrices Cholesky(const Attributes& /*attributes*/, const Matrices& given) {
    const Eigen::LLT<Matrix> factorization(given[0]);
    Matrix lower = factorization.matrixL();
    if (factorization.info() != Eigen::Success || !lower.allFinite()) return {};
    return {std::move(lower)};
  }

  static Matrices Solve(const Attributes& attributes, const Matrices& given) {
    const auto& triangle = attributes.Get<std::string>("triangle");
    if (triangle == "none") {
      const Eigen::PartialPivLU<Matrix> lu(given[0]);
      return IsInvertibleTriangle(lu.matrixLU()) ? Matrices{lu.solve(given[1])} : Matrices();
    }
    const bool lower = triangle == "lower";
    if (!IsInvertibleTriangle(LowerTriangle(lower ? given[0] : Matrix(given[0].transpose())))) {
      return {};
    }
    if (lower) return {given[0].template triangularView<Eigen::Lower>().solve(given[1])};
    return {given[0].template triangularView<Eigen::Upper>().solve(given[1])};
  }

  static Matrices Determinant(const Attributes& /*attributes*/, const Matrices& given) {
    const auto scalar = [](double value) -> Matrix { return Matrix::Constant(1, 1, value); };
    if (given[0].size() == 0) return {scalar(1), scalar(1), scalar(0)};
    if (!given[0].allFinite()) return {};
    const Eigen::PartialPivLU<Matrix> lu(given[0]);
    const Eigen::Array<double, Eigen::Dynamic, 1, 0, kMost> pivots = lu.matrixLU().diagonal();
    return {scalar(lu.determinant()),
            scalar(static_cast<double>(lu.permutationP().determinant()) * pivots.sign().prod()),
            scalar(pivots.abs().log().sum())};
  }

  // det(A)·A⁻ᵀ is accurate however near to singular A is, so a zero pivot can simply be made tiny.
  static Matrices Cofactors(const Attributes& /*attributes*/, const Matrices& given) {
    if (!given[0].allFinite()) return {};
    const Eigen::PartialPivLU<Matrix> lu(given[0]);
    Matrix factors = lu.matrixLU();
    const double largest = factors.cwiseAbs().maxCoeff();
    for (double& pivot : factors.diagonal()) {
      pivot = pivot != 0 ? pivot : 1e-30 * (largest > 0 ? largest : 1);
    }
    Matrix inverse = lu.permutationP();
    factors.template triangularView<Eigen::UnitLower>().solveInPlace(inverse);
    factors.template triangularView<Eigen::Upper>().solveInPlace(inverse);
    return {static_cast<double>(lu.permutationP().determinant()) * factors.diagonal().prod() *
            inverse.transpose()};
  }

  // With P·A·Q = L·D·U for unit triangles, which full pivoting keeps well conditioned, only the
  // cofactors of the diagonal D are left to differentiate, and that takes no division.
  static Matrices CofactorSlope(const Attributes& /*attributes*/, const Matrices& given) {
    const Eigen::Index n = given[0].rows();
    if (n == 0) return {given[0]};
    if (!given[0].allFinite()) return {};
    const Eigen::FullPivLU<Matrix> lu(given[0]);
    const auto pivots = lu.matrixLU().diagonal();
    Matrix left = lu.permutationP();  // L⁻¹·P
    lu.matrixLU().template triangularView<Eigen::UnitLower>().solveInPlace(left);
    Matrix upper = lu.matrixLU();
    for (Eigen::Index i = 0; i < n; ++i) upper.row(i) /= pivots[i] != 0 ? pivots[i] : 1;
    Matrix right = Matrix::Identity(n, n);  // Q·U⁻¹
    upper.template triangularView<Eigen::UnitUpper>().solveInPlace(right);
    right = lu.permutationQ() * right;

    const Matrix along = left * given[1] * right;
    Matrix slope = Matrix::Zero(n, n);
    for (Eigen::Index i = 0; i < n; ++i) {
      for (Eigen::Index j = 0; j < i; ++j) {
        const double others = pivots.head(j).prod() * pivots.segment(j + 1, i - j - 1).prod() *
                              pivots.tail(n - i - 1).prod();
        slope(i, i) += others * along(j, j);
        slope(j, j) += others * along(i, i);
        slope(i, j) = -others * along(j, i);
        slope(j, i) = -others * along(i, j);
      }
    }
    const auto sign = lu.permutationP().determinant() * lu.permutationQ().determinant();
    left.transposeInPlace();
    right.transposeInPlace();
    return {static_cast<double>(sign) * Matrix(left * slope * right)};
  }

  static Matrices SymmetricEigen(const Attributes& /*attributes*/, const Matrices& given) {
    if (!LowerTriangle(given[0]).allFinite()) return {};
    const Eigen::SelfAdjointEigenSolver<Matrix> solver(given[0]);
    if (solver.info() != Eigen::Success) return {};
    Matrix vectors = solver.eigenvectors();
    for (auto vector : vectors.colwise()) {
      if (-vector.minCoeff() > vector.maxCoeff()) vector = -vector;
    }
    return {solver.eigenvalues(), std::move(vectors)};
  }
};

using Small = Factorizations<kLongestStackSide>;
using Large = Factorizations<Eigen::Dynamic>;

HostKernel BySize(decltype(&Small::Solve) small, decltype(&Large::Solve) large) {
  return [=](const Attributes& attributes, std::span<const TensorView> operands,
             std::span<const MutableTensorView> results) {
    if (std::ranges::all_of(operands, FitsTheStack, &TensorView::shape)) {
      return Small::ForEachItem(small, attributes, operands, results);
    }
    Large::ForEachItem(large, attributes, operands, results);
  };
}

}  // namespace

bool FactorizationAllocates(std::span<const Type> operands) {
  return !std::ranges::all_of(operands,
                              [](const Type& type) { return FitsTheStack(ToExtents(type.shape)); });
}

HostKernel CholeskyKernel() { return BySize(Small::Cholesky, Large::Cholesky); }
HostKernel SolveKernel() { return BySize(Small::Solve, Large::Solve); }
HostKernel DeterminantKernel() { return BySize(Small::Determinant, Large::Determinant); }
HostKernel CofactorKernel() { return BySize(Small::Cofactors, Large::Cofactors); }
HostKernel CofactorSlopeKernel() { return BySize(Small::CofactorSlope, Large::CofactorSlope); }
HostKernel SymmetricEigenKernel() { return BySize(Small::SymmetricEigen, Large::SymmetricEigen); }

}  // namespace pullback::internal
