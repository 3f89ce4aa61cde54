// Each formula is from Eigen's geometry, or the series of a matrix exponential.
#include <Eigen/Geometry>

#include "ops/table/table.h"

namespace pullback::table {
namespace {

using Eigen::Quaterniond;
using Eigen::Vector3d;

// These read one item of a batch, from `first` on.
Vector3d VectorOf(const Array& a, I i, int first = 0) {
  return {a(i[0], first), a(i[0], first + 1), a(i[0], first + 2)};
}
Quaterniond QuaternionOf(const Array& a, I i) {
  return {a(i[0], 3), a(i[0], 0), a(i[0], 1), a(i[0], 2)};
}
Quaterniond UnitOf(const Array& a, I i) { return QuaternionOf(a, i).normalized(); }
Vector3d Moved(const Array& pose, I i, const Vector3d& p) {
  return UnitOf(pose, i) * p + VectorOf(pose, i, 4);
}
double PoseAt(const Quaterniond& q, const Vector3d& t, I i) {
  return i[1] < 4 ? q.coeffs()[i[1]] : t[i[1] - 4];
}

Quaterniond Exponential(const Vector3d& v) {
  return Quaterniond(Eigen::AngleAxisd(v.norm(), v.normalized()));
}
Vector3d Logarithm(const Quaterniond& q) {
  const Eigen::AngleAxisd turn(q);
  return turn.angle() * turn.axis();
}

// Σ (w ×)ᵏ v / (k + 1)!, the last column of the twist's exponential.
Vector3d Travelled(const Vector3d& w, Vector3d v) {
  Vector3d sum = Vector3d::Zero();
  for (int k = 2; k < 40; ++k) {
    sum += v;
    v = w.cross(v) / k;
  }
  return sum;
}

// Travelled is linear in v, and is undone by Cramer's rule.
double Se3LogAt(A a, I i) {
  const Vector3d w = Logarithm(UnitOf(a[0], i));
  if (i[1] >= 3) return w[i[1] - 3];
  const auto column = [&](int64_t k) { return Travelled(w, Vector3d::Unit((i[1] + k) % 3)); };
  const Vector3d normal = column(1).cross(column(2));
  return normal.dot(VectorOf(a[0], i, 4)) / normal.dot(column(0));
}

Value Unit(Value q) { return Normalize(q, {-1}); }
Value UnitPose(Value x) { return Concat({Unit(Narrow(x, -1, 0, 4)), Narrow(x, -1, 4, 3)}, -1); }

}  // namespace

Rows RotationRows() {
  const Draw vectors = {{5, 3}};
  const Draw quaternions = {{5, 4}};
  const Draw poses = {{5, 7}};
  return {
      {"Cross",
       {vectors, {{3}}},
       [](X x) { return Cross(x[0], x[1]); },
       {5, 3},
       [](A a, I i) { return VectorOf(a[0], i).cross(VectorOf(a[1], i))[i[1]]; }},
      {"CrossMatrix",
       {vectors},
       [](X x) { return CrossMatrix(x[0]); },
       {5, 3, 3},
       [](A a, I i) { return VectorOf(a[0], i).cross(Vector3d::Unit(i[2]))[i[1]]; }},
      {"QuaternionProduct",
       {{{4}}, quaternions},
       [](X x) { return QuaternionProduct(x[0], x[1]); },
       {5, 4},
       [](A a, I i) { return (QuaternionOf(a[0], i) * QuaternionOf(a[1], i)).coeffs()[i[1]]; }},
      {"QuaternionConjugate",
       {quaternions},
       [](X x) { return QuaternionConjugate(x[0]); },
       {5, 4},
       [](A a, I i) { return QuaternionOf(a[0], i).conjugate().coeffs()[i[1]]; }},
      {"Rotate",
       {{{4}}, vectors},
       [](X x) { return Rotate(Unit(x[0]), x[1]); },
       {5, 3},
       [](A a, I i) { return (UnitOf(a[0], i) * VectorOf(a[1], i))[i[1]]; }},
      {"QuaternionToMatrix",
       {quaternions},
       [](X x) { return QuaternionToMatrix(Unit(x[0])); },
       {5, 3, 3},
       [](A a, I i) { return UnitOf(a[0], i).toRotationMatrix()(i[1], i[2]); }},
      {"MatrixToQuaternion",
       {quaternions},
       [](X x) { return MatrixToQuaternion(QuaternionToMatrix(Unit(x[0]))); },
       {5, 4},
       [](A a, I i) { return UnitOf(a[0], i).coeffs()[i[1]] * (a[0](i[0], 3) < 0 ? -1 : 1); }},
      {"So3Exp",
       {{{5, 3}, -3, 3}},
       [](X x) { return So3Exp(x[0]); },
       {5, 4},
       [](A a, I i) { return Exponential(VectorOf(a[0], i)).coeffs()[i[1]]; }},
      {"So3Log",
       {quaternions},
       [](X x) { return So3Log(x[0]); },
       {5, 3},
       [](A a, I i) { return Logarithm(UnitOf(a[0], i))[i[1]]; }},
      {"Se3Exp",
       {{{5, 6}}},
       [](X x) { return Se3Exp(x[0]); },
       {5, 7},
       [](A a, I i) {
         const Vector3d w = VectorOf(a[0], i, 3);
         return PoseAt(Exponential(w), Travelled(w, VectorOf(a[0], i)), i);
       }},
      {"Se3Log", {poses}, [](X x) { return Se3Log(x[0]); }, {5, 6}, Se3LogAt},
      {"Se3Compose",
       {poses, {{7}}},
       [](X x) { return Se3Compose(UnitPose(x[0]), UnitPose(x[1])); },
       {5, 7},
       [](A a, I i) {
         return PoseAt(UnitOf(a[0], i) * UnitOf(a[1], i), Moved(a[0], i, VectorOf(a[1], i, 4)), i);
       }},
      {"Se3Inverse",
       {poses},
       [](X x) { return Se3Inverse(UnitPose(x[0])); },
       {5, 7},
       [](A a, I i) {
         const Quaterniond back = UnitOf(a[0], i).inverse();
         return PoseAt(back, -(back * VectorOf(a[0], i, 4)), i);
       }},
      {"Se3Apply",
       {{{7}}, vectors},
       [](X x) { return Se3Apply(UnitPose(x[0]), x[1]); },
       {5, 3},
       [](A a, I i) { return Moved(a[0], i, VectorOf(a[1], i))[i[1]]; }},
  };
}

}  // namespace pullback::table
