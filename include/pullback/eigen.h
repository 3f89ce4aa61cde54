// Views of Eigen matrices. pullback.h leaves this header out, so that only its users need Eigen.
#pragma once

#include <Eigen/Core>
#include <type_traits>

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

}  // namespace pullback
