// Pullback with Eigen. pullback.h leaves this header out, so that only its users need Eigen.
#pragma once

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <type_traits>

#include "pullback/autodiff.h"
#include "pullback/program.h"
#include "pullback/sparse.h"
#include "pullback/tensor.h"

namespace pullback {

// Views a matrix, map or block without a copy: rank 1 for a vector type and rank 2 otherwise.
// The view is mutable when `matrix` is.
template <typename Matrix>
auto ViewOf(Matrix&& matrix) {  // NOLINT(*-missing-std-forward): blocks arrive as temporaries.
  constexpr bool kReadOnly = std::is_const_v<std::remove_pointer_t<decltype(matrix.data())>>;
  using View = std::conditional_t<kReadOnly, TensorView, MutableTensorView>;
  if constexpr (std::remove_cvref_t<Matrix>::IsVectorAtCompileTime) {
    return View(matrix.data(), {matrix.size()}, {matrix.innerStride()});
  } else {
    return View(matrix.data(), {matrix.rows(), matrix.cols()},
                {matrix.rowStride(), matrix.colStride()});
  }
}

// `values` is what a program computed for SparseDerivative::values, in any float dtype. The matrix
// is empty if they do not fit the pattern.
template <typename Scalar = double>
Eigen::SparseMatrix<Scalar> ToEigen(const SparsityPattern& pattern, const Tensor& values) {
  if (values.size() != std::ssize(pattern.row_indices) || pattern.column_starts.empty()) return {};
  const Tensor converted = values.Cast(kDTypeOf<Scalar>);
  return Eigen::Map<const Eigen::SparseMatrix<Scalar>>(
      pattern.rows, pattern.columns, values.size(), pattern.column_starts.data(),
      pattern.row_indices.data(), converted.values<Scalar>().data());
}

// A scalar function of a float64 vector, compiled with its gradient. Its copies share the program,
// and may be called from many threads.
class Objective {
 public:
  // `function` is called once, with a vector of `size`. It takes (Value x) or (Graph&, Value x).
  template <typename Function>
  static absl::StatusOr<Objective> Of(
      const Dim& size, const Function& function, const CompileOptions& options = {},
      std::source_location where = std::source_location::current()) {
    Graph graph;
    const Value x = graph.Input("x", kFloat64, {size}, where);
    Value y;
    if constexpr (std::invocable<Function, Graph&, Value>) {
      y = function(graph, x);
    } else {
      y = function(x);
    }
    absl::StatusOr<Program> program = Compile(graph, {y, Grad({y, where}, x)}, options);
    if (!program.ok()) return program.status();
    return Objective(*std::move(program));
  }

  // Returns the value, and stores the gradient.
  absl::StatusOr<double> Evaluate(const Eigen::Ref<const Eigen::VectorXd>& x,
                                  Eigen::VectorXd& gradient) const {
    double value = 0;
    gradient.resize(x.size());
    const absl::Status status = program_.RunInto({{"x", ViewOf(x)}}, {&value, ViewOf(gradient)});
    if (!status.ok()) return status;
    return value;
  }

  // The same in the form that optimizers call. A run that fails gives NaN, and Evaluate says why.
  double operator()(const Eigen::Ref<const Eigen::VectorXd>& x, Eigen::VectorXd& gradient) const {
    const absl::StatusOr<double> value = Evaluate(x, gradient);
    if (!value.ok()) gradient.fill(std::numeric_limits<double>::quiet_NaN());
    return value.value_or(std::numeric_limits<double>::quiet_NaN());
  }

 private:
  explicit Objective(Program program) : program_(std::move(program)) {}

  Program program_;
};

}  // namespace pullback
