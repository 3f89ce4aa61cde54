// The members of Eigen's quaternions and angle-axes that branch, written with Where.
#pragma once

#include <Eigen/Geometry>

#include "pullback/real/matrix.h"

namespace pullback::tracing {

using Quaternion = Eigen::Quaternion<Real>;
using Vector3 = Eigen::Vector3<Real>;

inline Quaternion InverseOf(const Quaternion& q) {
  return Quaternion(q.conjugate().coeffs() / q.squaredNorm());
}

// Each row of the symmetric matrix 4·q·qᵀ is a multiple of q. Like Eigen, this takes w's row if the
// trace is positive, and else that of the largest of x, y and z.
inline Quaternion QuaternionOf(const Eigen::Matrix3<Real>& m) {
  const Real t = m.trace();
  const Vector3 skew(m(2, 1) - m(1, 2), m(0, 2) - m(2, 0), m(1, 0) - m(0, 1));
  Eigen::Matrix4<Real> products;
  products << m + m.transpose() + (1 - t) * Eigen::Matrix3d::Identity(), skew, skew.transpose(),
      1 + t;
  Eigen::Vector4<Real> row = products.col(0);
  Real square = products(0, 0);
  for (int i = 1; i < 4; ++i) {
    const Bool better = i == 3 ? t > 0 : square < products(i, i);
    row = pullback::Where(better, products.col(i), row);
    square = Where(better, products(i, i), square);
  }
  return Quaternion(row * (0.5 / sqrt(square)));
}

// sin(t·θ) / sin θ, with its series in s = sin²(θ/2) near θ = 0, where the quotient is 0/0.
inline Real SlerpWeight(const Real& t, const Real& s) {
  const Real angle = 2 * asin(sqrt(s));
  const Real series = t * (1 + (1 - t * t) * s * 2 / 3 * (1 + (4 - t * t) * s / 5));
  return Where(s < 1e-6, series, sin(t * angle) / sin(angle));
}

inline Quaternion Slerp(const Quaternion& from, const Real& t, const Quaternion& to) {
  const Real cosine = from.dot(to);
  const Real sign = Where(cosine < 0, -1, 1);
  const Real s = (1 - sign * cosine) / 2;
  return Quaternion(SlerpWeight(1 - t, s) * from.coeffs() + sign * SlerpWeight(t, s) * to.coeffs());
}

}  // namespace pullback::tracing

namespace Eigen {

// A member can be specialized only for a whole type, so each kind of quaternion repeats these.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PULLBACK_SPECIALIZE_QUATERNION(Kind)                                   \
  template <>                                                                  \
  inline pullback::tracing::Quaternion QuaternionBase<Kind>::inverse() const { \
    return pullback::tracing::InverseOf(derived());                            \
  }                                                                            \
  template <>                                                                  \
  template <typename Other>                                                    \
  pullback::tracing::Quaternion QuaternionBase<Kind>::slerp(                   \
      const pullback::Real& t, const QuaternionBase<Other>& other) const {     \
    return pullback::tracing::Slerp(derived(), t, other);                      \
  }
// NOLINTEND(bugprone-macro-parentheses)

PULLBACK_SPECIALIZE_QUATERNION(Quaternion<pullback::Real>)
PULLBACK_SPECIALIZE_QUATERNION(Map<Quaternion<pullback::Real>>)
PULLBACK_SPECIALIZE_QUATERNION(Map<const Quaternion<pullback::Real>>)
#undef PULLBACK_SPECIALIZE_QUATERNION

template <pullback::tracing::OfReals Rotation>
struct internal::quaternionbase_assign_impl<Rotation, 3, 3> {
  template <typename Derived>
  static void run(QuaternionBase<Derived>& q, const Rotation& rotation) {
    q = pullback::tracing::QuaternionOf(rotation);
  }
};

// At the identity, the axis and the angle have no derivative, and theirs is NaN.
template <>
template <typename Derived>
AngleAxis<pullback::Real>& AngleAxis<pullback::Real>::operator=(const QuaternionBase<Derived>& q) {
  const pullback::tracing::Vector3 direction = q.vec().normalized();
  const pullback::Real sine = direction.dot(q.vec());
  m_angle = 2 * atan2(sine, abs(q.w()));
  m_axis = Where(q.w() < 0, -1, 1) * direction;
  m_axis.x() += Where(sine == 0, 1, 0);
  return *this;
}

}  // namespace Eigen
