// What functors call in the namespace ceres, for Real.
#pragma once

#include <ceres/jet.h>
#include <ceres/rotation.h>

#include <array>

#include "pullback/ops/rotation.h"
#include "pullback/real/geometry.h"

namespace ceres {

// For `ceres::sqrt(x)`, in a functor that is defined after this.
using pullback::tracing::abs, pullback::tracing::acos, pullback::tracing::asin,
    pullback::tracing::atan, pullback::tracing::atan2, pullback::tracing::cbrt,
    pullback::tracing::ceil, pullback::tracing::copysign, pullback::tracing::cos,
    pullback::tracing::cosh, pullback::tracing::erf, pullback::tracing::erfc,
    pullback::tracing::exp, pullback::tracing::exp2, pullback::tracing::expm1,
    pullback::tracing::fdim, pullback::tracing::floor, pullback::tracing::fma,
    pullback::tracing::fmax, pullback::tracing::fmin, pullback::tracing::hypot,
    pullback::tracing::isfinite, pullback::tracing::isinf, pullback::tracing::isnan,
    pullback::tracing::log, pullback::tracing::log10, pullback::tracing::log1p,
    pullback::tracing::log2, pullback::tracing::pow, pullback::tracing::signbit,
    pullback::tracing::sin, pullback::tracing::sinh, pullback::tracing::sqrt,
    pullback::tracing::tan, pullback::tracing::tanh;

// Those of <ceres/rotation.h> that branch. Ceres puts w first in a quaternion, and Pullback last.
template <>
inline void AngleAxisToQuaternion(const pullback::Real* angle_axis, pullback::Real* quaternion) {
  // So3Exp keeps all the digits of second derivatives too, which Ceres does not take, at twice the
  // cost.
  const pullback::Real square = 0.25 * DotProduct(angle_axis, angle_axis);
  const pullback::Real half = sqrt(square);
  const pullback::Bool small = square < 1e-5;
  const pullback::Real scale =
      Where(small, 0.5 - square * (1.0 / 12 - square * (1.0 / 240)), 0.5 * sin(half) / half);
  quaternion[0] =
      Where(small, 1 - square * (0.5 - square * (1.0 / 24 - square * (1.0 / 720))), cos(half));
  for (int i = 0; i < 3; ++i) quaternion[i + 1] = scale * angle_axis[i];
}

template <>
inline void QuaternionToAngleAxis(const pullback::Real* quaternion, pullback::Real* angle_axis) {
  const std::array q = {quaternion[1], quaternion[2], quaternion[3], quaternion[0]};
  std::ranges::copy(
      pullback::tracing::ApplyOp([](const pullback::Values& x) { return So3Log(x[0]); }, {q}, 3),
      angle_axis);
}

template <>
inline void AngleAxisRotatePoint(const pullback::Real angle_axis[3], const pullback::Real pt[3],
                                 pullback::Real result[3]) {
  std::array<pullback::Real, 4> q;
  AngleAxisToQuaternion(angle_axis, q.data());
  UnitQuaternionRotatePoint(q.data(), pt, result);
}

// These are for both orders of a matrix's elements, and the forms that take a pointer call them.
#define PULLBACK_SPECIALIZE_FOR_STRIDES(kRow, kColumn)                                           \
  template <>                                                                                    \
  inline void AngleAxisToRotationMatrix(const pullback::Real* angle_axis,                        \
                                        const MatrixAdapter<pullback::Real, kRow, kColumn>& R) { \
    std::array<pullback::Real, 4> q;                                                             \
    AngleAxisToQuaternion(angle_axis, q.data());                                                 \
    QuaternionToScaledRotation(q.data(), R);                                                     \
  }                                                                                              \
  template <>                                                                                    \
  inline void RotationMatrixToQuaternion(                                                        \
      const MatrixAdapter<const pullback::Real, kRow, kColumn>& R, pullback::Real* quaternion) { \
    const pullback::tracing::Quaternion q =                                                      \
        pullback::tracing::QuaternionOf(Eigen::Matrix3<pullback::Real>::NullaryExpr(R));         \
    std::ranges::copy(std::array{q.w(), q.x(), q.y(), q.z()}, quaternion);                       \
  }

PULLBACK_SPECIALIZE_FOR_STRIDES(1, 3)
PULLBACK_SPECIALIZE_FOR_STRIDES(3, 1)
#undef PULLBACK_SPECIALIZE_FOR_STRIDES

}  // namespace ceres
