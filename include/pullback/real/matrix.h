// Eigen's matrices of Real, and the way between those and values.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "pullback/ops/matrix.h"
#include "pullback/program.h"
#include "pullback/real/math.h"
#include "pullback/real/stack_scalars.h"

template <>
struct Eigen::NumTraits<pullback::Real> : Eigen::NumTraits<double> {
  using Real = pullback::Real;
  using NonInteger = Real;
  using Nested = Real;
  using Literal = Real;
  // A coefficient that is computed twice is two nodes, so temporaries always pay.
  enum { RequireInitialization = 1, ReadCost = 1, AddCost = 100, MulCost = 100 };
};

template <typename Op>
struct Eigen::ScalarBinaryOpTraits<pullback::Real, double, Op> {
  using ReturnType = pullback::Real;
};
template <typename Op>
struct Eigen::ScalarBinaryOpTraits<double, pullback::Real, Op> {
  using ReturnType = pullback::Real;
};

namespace pullback::tracing {

template <typename Matrix>
concept OfReals =
    std::same_as<typename Eigen::internal::traits<std::remove_cvref_t<Matrix>>::Scalar, Real>;

inline Value VectorBeside(Value peer, std::span<const Real> elements) {
  Values values;
  for (const Real& x : elements) values.push_back(x.value());
  return StackScalars(values, peer);
}

inline Value VectorOf(Graph& graph, std::span<const Real> elements) {
  return VectorBeside(graph.Full({}, 0, kFloat64), elements);
}

// In row-major order. It is the graph's error if there are not `count`.
inline std::vector<Real> Unstack(Operand array, int64_t count) {
  const Value flat = Reshape(array, {count});
  std::vector<Real> elements;
  for (int64_t i = 0; i < count; ++i) elements.emplace_back(Select({flat, array.where()}, 0, i));
  return elements;
}

// The `count` elements that an op of arrays makes of some vectors. Literals alone have no graph, so
// they get one of their own, which is run at once.
inline std::vector<Real> ApplyOp(absl::FunctionRef<Value(const Values&)> op,
                                 std::initializer_list<std::span<const Real>> operands,
                                 int64_t count) {
  const auto apply = [&](Value peer) {
    Values vectors;
    for (const std::span<const Real> operand : operands) {
      vectors.push_back(VectorBeside(peer, operand));
    }
    return op(vectors);
  };
  for (const std::span<const Real> operand : operands) {
    for (const Real& x : operand) {
      if (!x.literal()) return Unstack(apply(x.value()), count);
    }
  }
  Graph graph;
  const absl::StatusOr<Program> program =
      Compile(graph, {Reshape(apply(graph.Full({}, 0)), {count})});
  std::vector<double> numbers(count, std::numeric_limits<double>::quiet_NaN());
  if (program.ok()) program->RunInto({}, {numbers}).IgnoreError();
  return {numbers.begin(), numbers.end()};
}

template <typename Derived>
std::vector<Real> InRowMajorOrder(const Eigen::DenseBase<Derived>& matrix) {
  const auto& plain = matrix.eval();
  std::vector<Real> elements;
  for (Eigen::Index i = 0; i < plain.rows(); ++i) {
    for (Eigen::Index j = 0; j < plain.cols(); ++j) elements.push_back(plain(i, j));
  }
  return elements;
}

template <typename Matrix>
Matrix FromRowMajorOrder(std::span<const Real> elements, Eigen::Index rows, Eigen::Index columns) {
  return Matrix::NullaryExpr(
      rows, columns, [&](Eigen::Index i, Eigen::Index j) { return elements[i * columns + j]; });
}

// Of a matrix with `rows` and one with `columns`, all in row-major order.
inline std::vector<Real> Multiply(std::span<const Real> a, std::span<const Real> b, int64_t rows,
                                  int64_t inner, int64_t columns) {
  // Smaller products, such as those of rotations, leave lanes little to gain.
  constexpr int64_t kFewestTermsOfAMatMul = 32;
  if (rows * inner * columns >= kFewestTermsOfAMatMul) {
    const auto op = [&](const Values& x) {
      return MatMul(Reshape(x[0], {rows, inner}), Reshape(x[1], {inner, columns}));
    };
    return ApplyOp(op, {a, b}, rows * columns);
  }
  std::vector<Real> product(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < inner; ++k) {
      const Real term = a[i / columns * inner + k] * b[k * columns + i % columns];
      product[i] = k == 0 ? term : product[i] + term;
    }
  }
  return product;
}

// Beyond Eigen's own kinds of product.
inline constexpr int kTracedProduct = 100;

}  // namespace pullback::tracing

namespace Eigen::internal {

template <typename Lhs, typename Rhs>
  requires pullback::tracing::OfReals<Lhs> || pullback::tracing::OfReals<Rhs>
struct product_type<Lhs, Rhs> {
  static constexpr bool kIsScalar = traits<std::remove_cvref_t<Lhs>>::RowsAtCompileTime == 1 &&
                                    traits<std::remove_cvref_t<Rhs>>::ColsAtCompileTime == 1;
  enum { value = kIsScalar ? int{InnerProduct} : pullback::tracing::kTracedProduct, ret = value };
};

template <typename Lhs, typename Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, pullback::tracing::kTracedProduct> {
  static auto Of(const Lhs& a, const Rhs& b) {
    namespace tracing = pullback::tracing;
    return tracing::FromRowMajorOrder<typename Product<Lhs, Rhs>::PlainObject>(
        tracing::Multiply(tracing::InRowMajorOrder(a), tracing::InRowMajorOrder(b), a.rows(),
                          a.cols(), b.cols()),
        a.rows(), b.cols());
  }
  // A copy, since Eigen holds the address of the elements of `to`, which a move would change.
  static void evalTo(auto& to, const Lhs& a, const Rhs& b) {
    const auto product = Of(a, b);
    to = product;
  }
  static void addTo(auto& to, const Lhs& a, const Rhs& b) { to += Of(a, b); }
  static void subTo(auto& to, const Lhs& a, const Rhs& b) { to -= Of(a, b); }
  static void scaleAndAddTo(auto& to, const Lhs& a, const Rhs& b, const pullback::Real& factor) {
    to += factor * Of(a, b);
  }
};

// A triangle multiplies as the matrix with its zeros.
template <typename Lhs, typename Rhs>
struct generic_product_impl<Lhs, Rhs, TriangularShape, DenseShape,
                            pullback::tracing::kTracedProduct>
    : generic_product_impl<typename Lhs::DenseMatrixType, Rhs, DenseShape, DenseShape,
                           pullback::tracing::kTracedProduct> {};
template <typename Lhs, typename Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, TriangularShape,
                            pullback::tracing::kTracedProduct>
    : generic_product_impl<Lhs, typename Rhs::DenseMatrixType, DenseShape, DenseShape,
                           pullback::tracing::kTracedProduct> {};

}  // namespace Eigen::internal

namespace pullback {

// The elements of a vector, or of a matrix if kColumns is not 1. Either size may be Eigen::Dynamic.
template <int kRows, int kColumns = 1>
Eigen::Matrix<Real, kRows, kColumns> ElementsOf(Operand array) {
  const auto size = [&](int fixed, int axis) {
    return fixed == Eigen::Dynamic ? array.value().dim(axis, array.where()).size() : fixed;
  };
  const int64_t rows = size(kRows, 0);
  const int64_t columns = size(kColumns, 1);
  // Splitting into one part refuses a matrix of the same count but another shape.
  const Value checked = kColumns == 1 ? array.value() : Split(array, 1, {columns})[0];
  return tracing::FromRowMajorOrder<Eigen::Matrix<Real, kRows, kColumns>>(
      tracing::Unstack({checked, array.where()}, rows * columns), rows, columns);
}

// A float64 value of `graph`: of rank 1 for a vector type, and otherwise of rank 2.
template <typename Derived>
Value ValueOf(Graph& graph, const Eigen::DenseBase<Derived>& matrix) {
  const Value flat = tracing::VectorOf(graph, tracing::InRowMajorOrder(matrix));
  return Derived::IsVectorAtCompileTime ? flat : Reshape(flat, {matrix.rows(), matrix.cols()});
}

// The whole of x where `condition` holds, and else the whole of y.
template <typename X, typename Y>
typename X::PlainObject Where(const tracing::Condition auto& condition,
                              const Eigen::DenseBase<X>& x, const Eigen::DenseBase<Y>& y) {
  using Scalar = typename X::Scalar;
  return x.derived().binaryExpr(y.derived(), [&](const Scalar& a, const Scalar& b) -> Scalar {
    return Where(condition, a, b);
  });
}

}  // namespace pullback
