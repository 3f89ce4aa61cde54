// At a singular point a derivative is right or it is NaN, and never another finite number.
#include <cmath>

#include "support/testing.h"

namespace pullback {
namespace {

using enum JacobianMode;

class SingularPoints : public GraphTest {
 protected:
  void ExpectRightOrNan(Value y, Value x, const Numbers& right, double tolerance = 1e-6) {
    for (const JacobianMode mode : {kForward, kReverse}) {
      const Numbers actual = Compute(graph, {Jacobian(y, x, mode)})[0].ToDoubles();
      ASSERT_EQ(actual.size(), right.size());
      for (size_t i = 0; i < right.size(); ++i) {
        EXPECT_TRUE(std::isnan(actual[i]) || std::abs(actual[i] - right[i]) <= tolerance)
            << "element " << i << " is " << actual[i] << ", not " << right[i];
      }
    }
  }

  void ExpectHessian(Value y, Value x, const Numbers& expected) {
    EXPECT_TRUE(Gives(Hessian(y, x), expected, 1e-5));
    EXPECT_TRUE(Gives(Jacobian(Grad(y, x), x, kReverse), expected, 1e-5));
    EXPECT_TRUE(Gives(Jacobian(Jacobian(y, x, kForward), x, kForward), expected, 1e-5));
  }

  std::string Blame(Value value) {
    return std::string(RunStatus(value, {.check_finite = true}).message());
  }
};

TEST_F(SingularPoints, ASmoothZeroHidesNoInfiniteSlope) {
  const Value s = Scalar(0);
  ExpectRightOrNan(Cos(Sqrt(s)), s, {-0.5});
  for (const Value y :
       {Square(Sqrt(s)), Sqrt(s) * Sqrt(s), MulOrZero(Sqrt(s), Sqrt(s)), Exp(Log(s)), 1 / (1 / s),
        Pow(Pow(s, 0.25), 4), Cos(Acos(s + 1)), Select(Softmax(Log(Stack({s, 1 - s}))), 0, 0)}) {
    ExpectRightOrNan(y, s, {1});
  }
  const Value x = Scalar(1);
  ExpectRightOrNan(Grad(Sqrt(s) * (Sqrt(s) * x), x), s, {1});
  const Value w = Vector({0, 0});
  ExpectRightOrNan(Sin(Norm2(w) / 2) * Normalize(w), w, {0.5, 0, 0, 0.5});
  ExpectRightOrNan(Norm2(w) * Cos(Atan2(Select(w, 0, 1), Select(w, 0, 0))), w, {1, 0});
}

TEST_F(SingularPoints, ANormHasSlopeZeroAtZeroHoweverItIsWritten) {
  const Value v = Vector({0, 0});
  const Value weights = Vector({2, 3});
  for (const Value norm :
       {Norm2(v), Sqrt(Sum(Square(v))), Sqrt(Dot(v, v)), Sqrt(Mean(v * v) / 2), Sqrt(Var(v)),
        Pow(Sum(Pow(v, 2)), 0.5), Sqrt(Sum(weights * Square(v))), Sqrt(MatMul(v, v)),
        Sqrt(Square(Select(v, 0, 0)) + Square(Select(v, 0, 1))),
        Sqrt(SquaredError(v, 0 * weights))}) {
    EXPECT_TRUE(Gives(Grad(norm, v), {0, 0}));
    EXPECT_TRUE(Gives(Jacobian(norm, v, kForward), {0, 0}));
  }
  const Value squares = Sum(Square(v));
  EXPECT_TRUE(Gives(Grad(Sqrt(squares), squares), {kInf}));
  for (const Value norm : {Norm2(v), Sqrt(squares)}) {
    ExpectRightOrNan(Grad(Cos(norm), v), v, {-1, 0, 0, -1});
  }
}

TEST_F(SingularPoints, OtherInfiniteSlopesStayInfinite) {
  const Value v = Vector({1, 1});
  const Value squares = Square(v);
  EXPECT_TRUE(Gives(Grad(Sqrt(Sum(squares) + -2), v), {kInf, kInf}));
  EXPECT_TRUE(Gives(Grad(Sqrt(Sum(Vector({1, -1}) * squares)), v), {kInf, -kInf}));
  const Value zero = Vector({0});
  EXPECT_TRUE(Gives(Grad(Sqrt(Sum(zero * squares)), zero), {kInf}));
  EXPECT_TRUE(Gives(Grad(KlDivergence(Vector({-1}), zero), zero), {-kInf}));
  const Value one = Vector({1});
  EXPECT_TRUE(Gives(Grad(Grad(Pow(zero, one), one), zero), {-kInf}));
}

TEST_F(SingularPoints, TheSquareOfANormIsSmooth) {
  const Value v = Vector({0, 0});
  const Value norm = Norm2(v);
  for (const Value y : {Square(norm), norm * norm, Pow(norm, 2), Square(Sqrt(Sum(Square(v)))),
                        Square(EuclideanDistance(v + 1, Vector({1, 1}))), Sum(Square(Abs(v)))}) {
    ExpectHessian(y, v, {2, 0, 0, 2});
  }
  ExpectHessian(Square(Std(v)), v, {1, -1, -1, 1});
  const Value away = Norm2(Vector({3, 4}));
  EXPECT_TRUE(Gives(Grad(Square(away), away), {10}));
}

TEST_F(SingularPoints, TheDeterminantHasAHessianAtAnyRank) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const Numbers& entries : {Numbers{.1, .3, .7, 2.1}, Numbers{1, 2, 2, 4}, Numbers(4, 0)}) {
      const Value a = Data({2, 2}, entries, dtype);
      ExpectHessian(Determinant(a), a, {0, 0, 0, 1, 0, 0, -1, 0, 0, -1, 0, 0, 1, 0, 0, 0});
      ExpectRightOrNan(Hessian(Determinant(a), a), a, Numbers(64, 0));
    }
  }
  for (const Numbers& entries :
       {Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9}, Numbers{1, 2, 3, 2, 4, 6, 3, 6, 9}}) {
    const Value a = Data({3, 3}, entries, kFloat64);
    const auto row = [&](int64_t i, int64_t turn) {
      return Slice(Tile(Select(a, 0, i), {2}), {.start = turn, .stop = turn + 3});
    };
    const Value by_sarrus = Dot(row(0, 0), row(1, 1) * row(2, 2) - row(1, 2) * row(2, 1));
    ExpectHessian(Determinant(a), a, Compute(graph, {Hessian(by_sarrus, a)})[0].ToDoubles());
  }
}

TEST_F(SingularPoints, AFunctionOfAMatrixIsRightOrNanHoweverCloseItsEigenvalues) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const double gap : {0.0, 1e-15, 1e-13, 1e-10, 1e-8, 5e-7, 1e-5, 1e-3}) {
      const Value a = Data({2, 2}, {4, 0, 0, 4 + gap}, dtype);
      const auto [values, vectors] = SymmetricEigen(a);
      for (const Value f : {Sqrt(values), Log(values)}) {
        const Value corner = Dot(Select(vectors, 0, 0) * f, Select(vectors, 0, 1));
        ExpectRightOrNan(corner, a, {0, 0, 0.25, 0}, dtype == kFloat32 || gap > 1e-6 ? 2e-3 : 1e-6);
      }
    }
  }
}

TEST_F(SingularPoints, AnEigenvectorHasADerivativeBesideOthersThatHaveNone) {
  const Value a = Data({3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 3});
  const Value y = Sum(Select(SymmetricEigen(a).vectors, 1, 2));
  for (const JacobianMode mode : {kForward, kReverse}) {
    EXPECT_TRUE(Gives(Jacobian(y, a, mode), {0, 0, 0, 0, 0, 0, 0.5, 0.5, 0}));
  }
}

TEST_F(SingularPoints, CheckFiniteNamesTheNodeBehindEachNan) {
  using testing::HasSubstr;
  const Value w = Vector({0, 0});
  const Value identity = Data({2, 2}, {1, 0, 0, 1});
  EXPECT_THAT(Blame(Grad(Sum(Cos(Sqrt(w))), w)), HasSubstr("derivative of Sqrt: it makes"));
  EXPECT_THAT(Blame(Jvp(Cos(Sqrt(w)), w, w + 1)), HasSubstr("derivative of Sqrt: it makes"));
  EXPECT_THAT(Blame(Jacobian(Sin(Norm2(w) / 2) * Normalize(w), w)),
              HasSubstr("Normalize: it makes"));
  EXPECT_THAT(Blame(Hessian(Cos(Norm2(w)), w)), HasSubstr("derivative of Norm2: it makes"));
  EXPECT_THAT(Blame(Grad(Sum(SymmetricEigen(identity).vectors), identity)),
              HasSubstr("derivative of SymmetricEigen: it makes a NaN"));
  // The NaN that is hidden is not to blame for the one that is not.
  const Value x = Vector({-1, 1});
  EXPECT_THAT(Blame(Grad(Sum(Where(x > 0, Cos(Sqrt(Log(x))), 0)), x)),
              HasSubstr("derivative of Sqrt: it makes"));
}

}  // namespace
}  // namespace pullback
