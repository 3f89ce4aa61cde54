// Rotations and rigid motions in three dimensions. Each lies in the last axis, and the axes before
// it are a batch, which broadcasts. docs/rotations.md compares the conventions with others.
//
//   A quaternion is (x, y, z, w), as Eigen stores it. As a rotation it must have length 1.
//   A rotation vector is the axis times the angle in radians, by the right-hand rule.
//   A pose is a quaternion and then a translation t. It takes a point p to Rotate(q, p) + t.
//   A twist is a linear velocity and then an angular one.
#pragma once

#include "pullback/value.h"

namespace pullback {

Value Cross(Operand a, Operand b);
// The 3×3 matrix whose product with b is Cross(a, b).
Value CrossMatrix(Operand a);

// Hamilton's product, of any length. As a rotation it is b and then a.
Value QuaternionProduct(Operand a, Operand b);
// The inverse rotation.
Value QuaternionConjugate(Operand q);
Value Rotate(Operand q, Operand point);
// The matrix whose product with a point is Rotate(q, point).
Value QuaternionToMatrix(Operand q);
// For a rotation matrix. Of its two quaternions, the one whose w is not negative.
Value MatrixToQuaternion(Operand matrix);

// The quaternion of a rotation vector.
Value So3Exp(Operand rotation_vector);
// The rotation vector, with an angle of at most π. Any multiple of q but 0 gives the same.
Value So3Log(Operand q);

// The pose that is reached by holding the twist for one unit of time.
Value Se3Exp(Operand twist);
// The twist, with an angle of at most π.
Value Se3Log(Operand pose);
// The motion b and then a.
Value Se3Compose(Operand a, Operand b);
Value Se3Inverse(Operand pose);
Value Se3Apply(Operand pose, Operand point);

}  // namespace pullback
