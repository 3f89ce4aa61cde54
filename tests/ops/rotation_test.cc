// Accuracy where the closed forms cancel, to second order. The table has the values elsewhere.
#include <cmath>
#include <numbers>

#include "support/testing.h"

namespace pullback {
namespace {

using std::numbers::pi;
using Function = std::function<Value(Value)>;

// From the identity to nearly a half turn, on both sides of each change of formula.
const Numbers kAngles = {0,    1e-30, 1e-12, 1e-6, 1e-4, 1e-3, 0.01, 0.03,   0.1,
                         0.48, 0.5,   1,     1.57, 1.59, 2.5,  3.1,  3.14159};

// Rows of a velocity, if asked for, and a rotation vector with each angle.
Tensor Tangents(const Numbers& angles, bool with_velocity) {
  Numbers all;
  for (const double angle : angles) {
    if (with_velocity) all.insert(all.end(), {0.5, -1, 0.25});
    all.insert(all.end(), {angle * 2 / 7, angle * -3 / 7, angle * 6 / 7});
  }
  return MakeTensor({std::ssize(angles), with_velocity ? 6 : 3}, all);
}

// For each row, the value, the Jacobian in both modes, and the second derivatives.
std::vector<Tensor> ToSecondOrder(const Function& function, const Tensor& rows) {
  Graph graph;
  const auto each = [&](const Values& x) {
    const Value y = function(x[0]);
    const Value reverse = Jacobian(y, x[0], JacobianMode::kReverse);
    return Values{
        y, Jacobian(y, x[0], JacobianMode::kForward), reverse,
        Jacobian(reverse, x[0], {.mode = JacobianMode::kForward, .zeros_if_unused = true})};
  };
  return Compute(graph, Vmap({graph.Variable("rows", rows)}, each));
}

// `plain` is a formula without branches that is accurate in float64.
void ExpectAgrees(const Function& function, const Function& plain, const Tensor& rows) {
  const std::vector<Tensor> expected = ToSecondOrder(plain, rows.Cast(kFloat64));
  for (const auto& [dtype, tolerance] : {std::pair(kFloat32, 3e-6), std::pair(kFloat64, 1e-14)}) {
    const std::vector<Tensor> actual = ToSecondOrder(function, rows.Cast(dtype));
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), tolerance)) << dtype << ", result " << i;
    }
  }
}

// The first three rows of the exponential of the twist's matrix, by its series.
Value MatrixExponential(Value twist) {
  const Value generator = StackMatrix({{0, -twist[5], twist[4], twist[0]},
                                       {twist[5], 0, -twist[3], twist[1]},
                                       {-twist[4], twist[3], 0, twist[2]},
                                       {0, 0, 0, 0}});
  const Value identity = DiagonalMatrix(OnesLike(generator[0]));
  Value sum = identity;
  for (int k = 16; k >= 1; --k) sum = identity + MatMul(generator, sum) / (8 * k);
  for (int halvings = 0; halvings < 3; ++halvings) sum = MatMul(sum, sum);
  return sum[{0, 3}];
}

TEST(Rotations, SincIsAccurateToSecondOrder) {
  const auto series = [](Value x) {
    Value sum = OnesLike(x);
    for (int k = 40; k >= 2; k -= 2) sum = 1 - x * x * sum / (k * (k + 1));
    return sum;
  };
  ExpectAgrees(Sinc, series, MakeTensor({std::ssize(kAngles)}, kAngles));
}

TEST(Rotations, TheExponentialIsAccurateToSecondOrder) {
  const auto as_matrix = [](Value twist) {
    const Value pose = Se3Exp(twist);
    return Concat({QuaternionToMatrix(pose[{0, 4}]), Unsqueeze(pose[{4, 7}], 1)}, 1);
  };
  Numbers angles = kAngles;
  angles.insert(angles.end(), {3.16, 3.17, 2 * pi});
  ExpectAgrees(as_matrix, MatrixExponential, Tangents(angles, true));
}

TEST(Rotations, TheLogarithmUndoesItToSecondOrder) {
  ExpectAgrees([](Value twist) { return Se3Log(Se3Exp(twist)); }, Copy, Tangents(kAngles, true));
}

TEST(Rotations, MatricesAndMultiplesOfAQuaternionHaveItsLogarithm) {
  const auto round_trip = [](Value v) {
    return So3Log(-3 * MatrixToQuaternion(QuaternionToMatrix(So3Exp(v))));
  };
  ExpectAgrees(round_trip, Copy, Tangents(kAngles, false));
}

using RotationEdges = GraphTest;

TEST_F(RotationEdges, HalfTurnsAboutEachAxisKeepTheirAngle) {
  const Value matrices = DiagonalMatrix(Data({3, 3}, {1, -1, -1, -1, 1, -1, -1, -1, 1}, kFloat64));
  EXPECT_TRUE(Gives(So3Log(MatrixToQuaternion(matrices)), {pi, 0, 0, 0, pi, 0, 0, 0, pi}, 1e-15));
  const Value beside = Data({2, 4}, {1, 0, 0, 1e-10, 1, 0, 0, -1e-10}, kFloat64);
  EXPECT_TRUE(Gives(So3Log(beside), {pi - 2e-10, 0, 0, 2e-10 - pi, 0, 0}, 1e-15));
  const Value exactly = Vector({1, 0, 0, 0});
  EXPECT_TRUE(Gives(Grad(So3Log(exactly)[0], exactly), {0, 0, 0, -2}));
}

TEST_F(RotationEdges, WhatIsNoRotationGivesNan) {
  EXPECT_TRUE(Gives(So3Log(Vector({0, 0, 0, 0})), {kNan, kNan, kNan}));
  EXPECT_TRUE(Gives(So3Exp(Vector({0, kNan, 0})), {kNan, kNan, kNan, kNan}));
  const Value far = Vector({1e30, kNan});
  EXPECT_TRUE(Gives(Stack({Sinc(far), Grad(Sum(Sinc(far)), far)}), {0, kNan, 0, kNan}));
}

TEST_F(RotationEdges, AWrongLastAxisIsNamed) {
  Rotate(Vector({0, 0, 1}), Vector({1, 0, 0}));
  EXPECT_THAT(graph.status(), FailsWith("Rotate: a quaternion needs a last axis of 4, not [3]"));
}

}  // namespace
}  // namespace pullback
