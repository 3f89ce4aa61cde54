// Functions of an angle are written as functions of its square, which is smooth at the identity
// where the angle itself is not. There they are series, whose derivatives are as accurate.
#include "pullback/ops/rotation.h"

#include <array>

#include "ops/elementwise/series.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"
#include "pullback/ops/slice.h"

namespace pullback {

using internal::Apply;

Value Cross(Operand a, Operand b) { return Apply("Cross", {a, b}); }
Value CrossMatrix(Operand a) { return Apply("CrossMatrix", {a}); }
Value QuaternionProduct(Operand a, Operand b) { return Apply("QuaternionProduct", {a, b}); }
Value QuaternionConjugate(Operand q) { return Apply("QuaternionConjugate", {q}); }
Value Rotate(Operand q, Operand point) { return Apply("Rotate", {q, point}); }
Value QuaternionToMatrix(Operand q) { return Apply("QuaternionToMatrix", {q}); }
Value MatrixToQuaternion(Operand matrix) { return Apply("MatrixToQuaternion", {matrix}); }
Value So3Exp(Operand rotation_vector) { return Apply("So3Exp", {rotation_vector}); }
Value So3Log(Operand q) { return Apply("So3Log", {q}); }
Value Se3Exp(Operand twist) { return Apply("Se3Exp", {twist}); }
Value Se3Log(Operand pose) { return Apply("Se3Log", {pose}); }
Value Se3Compose(Operand a, Operand b) { return Apply("Se3Compose", {a, b}); }
Value Se3Inverse(Operand pose) { return Apply("Se3Inverse", {pose}); }
Value Se3Apply(Operand pose, Operand point) { return Apply("Se3Apply", {pose, point}); }

namespace internal {
namespace {

// Each component has the shape of the batch.
struct Vector {
  Value x, y, z;
};
struct Quaternion {
  Vector v;
  Value w;
};
struct Pose {
  Quaternion q;
  Vector t;
};
struct Twist {
  Vector linear;
  Vector angular;
};

Vector Plus(const Vector& a, const Vector& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
Vector Times(Operand s, const Vector& a) { return {s * a.x, s * a.y, s * a.z}; }
Vector Negated(const Vector& a) { return {-a.x, -a.y, -a.z}; }
Value Inner(const Vector& a, const Vector& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
Vector Crossed(const Vector& a, const Vector& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// p + once·(axis × p) + twice·(axis × (axis × p)), the form of Rodrigues' formula.
Vector Turned(const Vector& p, const Vector& axis, Operand once, Operand twice) {
  const Vector side = Crossed(axis, p);
  return Plus(p, Plus(Times(once, side), Times(twice, Crossed(axis, side))));
}

Quaternion Product(const Quaternion& a, const Quaternion& b) {
  return {Plus(Plus(Times(a.w, b.v), Times(b.w, a.v)), Crossed(a.v, b.v)),
          a.w * b.w - Inner(a.v, b.v)};
}
Quaternion Conjugate(const Quaternion& q) { return {Negated(q.v), q.w}; }
Vector Rotated(const Quaternion& q, const Vector& p) { return Turned(p, q.v, 2 * q.w, 2); }
Vector Moved(const Pose& pose, const Vector& p) { return Plus(Rotated(pose.q, p), pose.t); }

// Of half the angle of a rotation vector.
struct HalfAngle {
  explicit HalfAngle(const Vector& rotation) : square(0.25 * Inner(rotation, rotation)) {
    const Value near = square < kStumpffReach;
    const Value far = Sqrt(Where(near, 1, square));
    cos = Where(near, StumpffSeries(0, square), Cos(far));
    sinc = Where(near, StumpffSeries(1, square), Sin(far) / far);
  }

  Value square, cos, sinc;
};

Quaternion ExpOf(const Vector& rotation, const HalfAngle& half) {
  return {Times(0.5 * half.sinc, rotation), half.cos};
}

// The half angle is atan(|v| / w), which Atan2 keeps accurate up to a half turn.
Vector LogOf(const Quaternion& q) {
  constexpr double kReach = 1.0 / 16;  // Of the series of atan(t) / t, in t².
  const Value sine_squared = Inner(q.v, q.v);
  const Value near = sine_squared < kReach * Square(q.w);
  const Value over_w = 1 / Where(near, q.w, 1);
  const Value series =
      AlternatingSeries(sine_squared * Square(over_w), q.w.dtype() == kFloat64 ? 16 : 9,
                        [](int j) { return 1.0 / (2 * j + 1); });
  const Value sine = Sqrt(Where(near, 1, sine_squared));
  const Value flips = q.w < 0;
  const Value angle = Atan2(Where(flips, -sine, sine), Where(flips, -q.w, q.w));
  return Times(2 * Where(near, series * over_w, angle / sine), q.v);
}

// For an angle θ, the translation turns by (1 − cos θ) / θ² and (θ − sin θ) / θ³.
Pose ExpOf(const Twist& twist) {
  const HalfAngle half(twist.angular);
  const Value square = 4 * half.square;
  const Value near = square < kStumpffReach;
  const Value twice =
      Where(near, StumpffSeries(3, square), (1 - half.sinc * half.cos) / Where(near, 1, square));
  return {ExpOf(twist.angular, half),
          Turned(twist.linear, twist.angular, 0.5 * Square(half.sinc), twice)};
}

// For a half angle h, it turns back by −½ and (1 − h cot h) / 4h².
Twist LogOf(const Pose& pose) {
  const Vector angular = LogOf(pose.q);
  const Value square = 0.25 * Inner(angular, angular);
  const Value third = StumpffSeries(3, square);
  const Value twice = (StumpffSeries(2, square) - third) / (4 * (1 - square * third));
  return {Turned(pose.t, angular, -0.5, twice), angular};
}

// The components along the last axis of an operand.
Values Components(const Call& call, Value x, int count, const char* what) {
  SharedDType(call.operands, Domain::kFloats);
  Require(x.rank() > 0 && call.Equal(x.dim(-1), count), what, " needs a last axis of ", count,
          ", not ", x.shape());
  Values components;
  for (int i = 0; i < count; ++i) components.push_back(Select(x, -1, i));
  return components;
}

Vector VectorAt(const Call& call, size_t operand) {
  const Values c = Components(call, call[operand], 3, "a vector");
  return {c[0], c[1], c[2]};
}
Quaternion QuaternionAt(const Call& call, size_t operand) {
  const Values c = Components(call, call[operand], 4, "a quaternion");
  return {{c[0], c[1], c[2]}, c[3]};
}
Pose PoseAt(const Call& call, size_t operand) {
  const Values c = Components(call, call[operand], 7, "a pose");
  return {{{c[0], c[1], c[2]}, c[3]}, {c[4], c[5], c[6]}};
}
Twist TwistAt(const Call& call, size_t operand) {
  const Values c = Components(call, call[operand], 6, "a twist");
  return {{c[0], c[1], c[2]}, {c[3], c[4], c[5]}};
}

Value Packed(const Vector& v) { return Stack({v.x, v.y, v.z}, -1); }
Value Packed(const Quaternion& q) { return Stack({q.v.x, q.v.y, q.v.z, q.w}, -1); }
Value Packed(const Pose& pose) {
  const auto& [q, t] = pose;
  return Stack({q.v.x, q.v.y, q.v.z, q.w, t.x, t.y, t.z}, -1);
}
Value Packed(const Twist& twist) {
  const auto& [v, w] = twist;
  return Stack({v.x, v.y, v.z, w.x, w.y, w.z}, -1);
}

Value ExpandCrossMatrix(const Call& call) {
  const auto [x, y, z] = VectorAt(call, 0);
  return StackMatrix({{0, -z, y}, {z, 0, -x}, {-y, x, 0}});
}

Value ExpandQuaternionToMatrix(const Call& call) {
  const auto [v, w] = QuaternionAt(call, 0);
  const auto [x, y, z] = v;
  return StackMatrix({{1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)},
                      {2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)},
                      {2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)}});
}

// Each row of 4·q·qᵀ is linear in the matrix and a multiple of q. The one with the largest diagonal
// element is far from 0.
Value ExpandMatrixToQuaternion(const Call& call) {
  Require(call[0].rank() >= 2 && call.Equal(call[0].dim(-2), 3), "needs 3 by 3 matrices, not ",
          call[0].shape());
  std::array<Values, 3> m;
  for (int i = 0; i < 3; ++i) m[i] = Components(call, Select(call[0], -2, i), 3, "a row");
  const Value xy = m[1][0] + m[0][1];
  const Value xz = m[0][2] + m[2][0];
  const Value yz = m[2][1] + m[1][2];
  const Value xw = m[2][1] - m[1][2];
  const Value yw = m[0][2] - m[2][0];
  const Value zw = m[1][0] - m[0][1];
  const std::array<Values, 4> rows = {Values{1 + m[0][0] - m[1][1] - m[2][2], xy, xz, xw},
                                      Values{xy, 1 - m[0][0] + m[1][1] - m[2][2], yz, yw},
                                      Values{xz, yz, 1 - m[0][0] - m[1][1] + m[2][2], zw},
                                      Values{xw, yw, zw, 1 + m[0][0] + m[1][1] + m[2][2]}};
  Values best = rows[3];
  Value largest = rows[3][3];
  for (int i = 0; i < 3; ++i) {
    const Value better = rows[i][i] > largest;
    for (int j = 0; j < 4; ++j) best[j] = Where(better, rows[i][j], best[j]);
    largest = Where(better, rows[i][i], largest);
  }
  const Vector v = {best[0], best[1], best[2]};
  const Value size = Rsqrt(Inner(v, v) + Square(best[3]));
  const Value scale = Where(best[3] < 0, -size, size);
  return Packed(Quaternion{Times(scale, v), scale * best[3]});
}

Value ExpandSo3Exp(const Call& call) {
  const Vector rotation = VectorAt(call, 0);
  return Packed(ExpOf(rotation, HalfAngle(rotation)));
}

Value ExpandSe3Compose(const Call& call) {
  const Pose a = PoseAt(call, 0);
  const Pose b = PoseAt(call, 1);
  return Packed(Pose{Product(a.q, b.q), Moved(a, b.t)});
}

Value ExpandSe3Inverse(const Call& call) {
  const auto [q, t] = PoseAt(call, 0);
  const Quaternion back = Conjugate(q);
  return Packed(Pose{back, Negated(Rotated(back, t))});
}

}  // namespace

void RegisterRotation(OpRegistry& ops) {
  using C = const Call&;
  const auto add = [&](const char* name, const char* summary, int arity, Value (*expand)(C)) {
    ops.Add({.name = name, .summary = summary, .arity = arity, .expand = expand});
  };
  add("Cross", "The cross product along the last axis.", 2,
      [](C c) { return Packed(Crossed(VectorAt(c, 0), VectorAt(c, 1))); });
  add("CrossMatrix", "The matrix of the cross product with a vector.", 1, ExpandCrossMatrix);
  add("QuaternionProduct", "Hamilton's product of quaternions (x, y, z, w).", 2,
      [](C c) { return Packed(Product(QuaternionAt(c, 0), QuaternionAt(c, 1))); });
  add("QuaternionConjugate", "(−x, −y, −z, w).", 1,
      [](C c) { return Packed(Conjugate(QuaternionAt(c, 0))); });
  add("Rotate", "For a unit quaternion and a point, the rotated point.", 2,
      [](C c) { return Packed(Rotated(QuaternionAt(c, 0), VectorAt(c, 1))); });
  add("QuaternionToMatrix", "The rotation matrix of a unit quaternion.", 1,
      ExpandQuaternionToMatrix);
  add("MatrixToQuaternion", "The unit quaternion of a rotation matrix, with w ≥ 0.", 1,
      ExpandMatrixToQuaternion);
  add("So3Exp", "The quaternion of a rotation vector.", 1, ExpandSo3Exp);
  add("So3Log", "The rotation vector of a quaternion.", 1,
      [](C c) { return Packed(LogOf(QuaternionAt(c, 0))); });
  add("Se3Exp", "The pose (quaternion, translation) of a twist (linear, angular).", 1,
      [](C c) { return Packed(ExpOf(TwistAt(c, 0))); });
  add("Se3Log", "The twist of a pose.", 1, [](C c) { return Packed(LogOf(PoseAt(c, 0))); });
  add("Se3Compose", "The second pose's motion and then the first's.", 2, ExpandSe3Compose);
  add("Se3Inverse", "The pose that undoes a pose.", 1, ExpandSe3Inverse);
  add("Se3Apply", "For a pose and a point, the moved point.", 2,
      [](C c) { return Packed(Moved(PoseAt(c, 0), VectorAt(c, 1))); });
}

}  // namespace internal
}  // namespace pullback
