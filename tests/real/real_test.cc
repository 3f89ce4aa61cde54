// One file for all of pullback/real.h, since Eigen is slow to compile. The oracle is the same
// template on doubles, for which Eigen runs its own code, and its finite differences.
#include "pullback/real.h"

#include <thread>

#include "support/testing.h"

#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"

namespace {

namespace pb = pullback;
using Eigen::VectorX;
using Eigen::VectorXd;
using pb::FailsWith;
using pb::Near;
using pb::Numbers;
using pb::Ok;
using pb::Real;

template <typename Derived>
Numbers ByRows(const Eigen::DenseBase<Derived>& matrix) {
  const Eigen::MatrixXd transposed = matrix.transpose();
  return {transposed.data(), transposed.data() + transposed.size()};
}

VectorXd Point(const Numbers& numbers) {
  return VectorXd::Map(numbers.data(), std::ssize(numbers));
}
VectorXd RandomPoint(int size) {
  return Point(pb::RandomTensor({size}, size, pb::kFloat64).ToDoubles());
}

template <typename T>
using Function = std::function<VectorX<T>(const VectorX<T>&)>;

auto JacobianOf(const Function<Real>& f, int64_t size) {
  return Ok(pb::CompileJacobians<VectorXd>(f, {.sizes = {size}}));
}

// Also on literals, which have no graph.
void ExpectSame(const Function<Real>& traced, const Function<double>& plain,
                const std::vector<VectorXd>& points) {
  const auto compiled = JacobianOf(traced, points[0].size());
  for (const VectorXd& x : points) {
    const auto [y, jacobian] = Ok(compiled.Evaluate(x));
    const Numbers expected = ByRows(plain(x));
    EXPECT_TRUE(Near(ByRows(y), expected, 1e-12)) << x;
    for (int i = 0; i < x.size(); ++i) {
      const VectorXd step = 1e-6 * VectorXd::Unit(x.size(), i);
      EXPECT_TRUE(Near(ByRows(jacobian.col(i)), ByRows((plain(x + step) - plain(x - step)) / 2e-6)))
          << x;
    }
    const VectorX<Real> folded = traced(x.cast<Real>());
    const auto literal = [](const Real& r) { return r.literal().value(); };
    EXPECT_TRUE(Near(ByRows(folded.unaryExpr(literal)), expected, 1e-12)) << x;
  }
}

void ExpectSameAsDoubles(const auto& f, const std::vector<VectorXd>& points) {
  ExpectSame(f, f, points);
}

// Scalars and matrices, one after another.
template <typename T, typename... Parts>
VectorX<T> Join(const Parts&... parts) {
  std::vector<T> all;
  const auto append = [&]<typename Part>(const Part& part) {
    if constexpr (requires { part.rows(); }) {
      const auto& plain = part.eval();
      all.insert(all.end(), plain.data(), plain.data() + plain.size());
    } else {
      all.push_back(part);
    }
  };
  (append(parts), ...);
  return VectorX<T>::Map(all.data(), std::ssize(all));
}

TEST(Real, MixesWithLiteralsAndChoosesWithWhere) {
  ExpectSameAsDoubles(
      []<typename T>(const VectorX<T>& x) {
        static constexpr T kGravity = 9.81;
        T a = T(0.1) * kGravity - 2;
        a += x[0];
        a *= 3;
        a /= x[1];
        a -= 0.5F;
        const bool enabled = true;
        return Join<T>(a, +x[0] / 2, 1 - -x[1], T(), std::numeric_limits<T>::epsilon() * 1e15,
                       pb::Where(a > T(0), a, 0.1), pb::Where(x[0] < 0 || !(x[1] >= 1), 0.1, 0.2),
                       pb::Where(enabled && x[0] <= x[1] && x[0] != 7, 1, x[0]),
                       pb::Where(x[0] == 7, x, 2 * x), pb::Where(x[0] > 0, sqrt(x[0]), 0));
      },
      {Point({0.3, 1.7}), Point({-0.4, -0.9}), Point({2, 1.5})});
}

TEST(Real, HasTheFunctionsOfCmath) {
  ExpectSameAsDoubles(
      []<typename T>(const VectorX<T>& v) {
        using std::abs, std::clamp, std::hypot, std::isfinite, std::isinf, std::isnan, std::max,
            std::min, std::pow, std::signbit;
        const T x = v[0];
        const T y = v[1];
        const T p = abs(x);
        const T nan = sqrt(-p);
        const std::vector<T> all = {fabs(y),
                                    sqrt(p),
                                    cbrt(x),
                                    exp(x),
                                    exp2(x),
                                    expm1(x),
                                    log(p),
                                    log2(p),
                                    log10(p),
                                    log1p(x),
                                    sin(x),
                                    cos(x),
                                    tan(x),
                                    asin(x),
                                    acos(x),
                                    atan(x),
                                    atan2(x, y),
                                    sinh(x),
                                    cosh(x),
                                    tanh(x),
                                    asinh(x),
                                    acosh(1 + p),
                                    atanh(x),
                                    erf(x),
                                    erfc(x),
                                    tgamma(x),
                                    floor(y),
                                    ceil(y),
                                    trunc(y),
                                    lgamma(y),  // NOLINT(concurrency-mt-unsafe)
                                    round(y),
                                    rint(y),
                                    nearbyint(y),
                                    pow(x, 2),
                                    pow(p, y),
                                    pow(2.0, x),
                                    fmod(y, x),
                                    remainder(y, x),
                                    hypot(x, y),
                                    hypot(x, 2.0, y),
                                    copysign(x, y),
                                    fma(x, y, x),
                                    fdim(x, y),
                                    max(x, y),
                                    min(x, T(0)),
                                    fmax(x, y),
                                    fmin(x, 0.0),
                                    fmax(nan, y),
                                    clamp(x, T(0), T(0.5)),
                                    pb::Where(isnan(nan) && isfinite(x) && !isinf(x), x, y),
                                    pb::Where(signbit(x), x, y)};
        return VectorX<T>(VectorX<T>::Map(all.data(), std::ssize(all)));
      },
      {Point({0.3, 1.7}), Point({-0.4, -2.3}), Point({0.8, -0.2})});
}

template <typename Derived>
typename Derived::PlainObject Direction(const Eigen::MatrixBase<Derived>& v) {
  return v.normalized();
}

TEST(Real, WorksInEigensExpressions) {
  ExpectSameAsDoubles(
      []<typename T>(const VectorX<T>& x) {
        const Eigen::Vector3<T> a = x.template head<3>();
        Eigen::Vector3<T> b = x.tail(3);
        b.normalize();
        const Eigen::Matrix3d weights = Eigen::Vector3d(1, 2, 3).asDiagonal();
        const Eigen::MatrixX<T> outer = x * x.transpose();
        const T cost = 0.5 * a.transpose() * weights * a + b.dot(a);
        return Join<T>(
            a.cross(b), a.norm(), (a - b).normalized(), Direction(x.segment(2, 4)), cost,
            weights * a + Eigen::Vector3d::UnitZ(), 2 * a / 3.0, (outer * outer * x).head(2),
            outer.trace(), x.maxCoeff(), a.cwiseMin(b), a.template lpNorm<Eigen::Infinity>(),
            (a.array().sin() * b.array().exp().sqrt() + a.array().abs().pow(1.5) + 1).matrix());
      },
      {RandomPoint(9)});
}

TEST(Real, KeepsProductsAndTheStepsBetweenThemWhole) {
  const auto filter = []<typename T>(const VectorX<T>& x) {
    using Matrix = Eigen::MatrixX<T>;
    const Matrix a = Matrix::Map(x.data(), 4, 4);
    const Matrix h = Matrix::Map(x.data() + 16, 3, 4);
    Matrix p = a * a.transpose() + x[0] * Matrix::Identity(4, 4);
    p.noalias() -= h.transpose() * h;
    p.noalias() += 2 * a * p.array().sin().matrix().eval();
    return Join<T>((h * p * h.transpose() - Matrix::Ones(3, 3)).eval());
  };
  ExpectSameAsDoubles(filter, {RandomPoint(28)});

  pb::Graph graph;
  ValueOf(graph, filter(pb::ElementsOf<Eigen::Dynamic>(graph.Input("x", pb::kFloat64, {28}))));
  EXPECT_EQ(graph.CountOps()["MatMul"], 5);
  // One for each element as it was traced, and then one that replaces them all.
  EXPECT_EQ(graph.CountOps()["Sin"], 16 + 1);
}

TEST(Real, MultipliesByTriangles) {
  ExpectSameAsDoubles(
      []<typename T>(const VectorX<T>& x) {
        const Eigen::Matrix3<T> m(x.data());
        return Join<T>(m.template triangularView<Eigen::Lower>() * m.col(0),
                       m.row(0) * m.transpose().template triangularView<Eigen::UnitUpper>());
      },
      {RandomPoint(9)});
}

TEST(Real, NormalizesZeroToZeroWithNoDerivative) {
  const auto f =
      JacobianOf([](const VectorX<Real>& x) { return Join<Real>(x.normalized(), x.norm()); }, 2);
  const auto [y, jacobian] = f(Point({0, 0}));
  EXPECT_EQ(ByRows(y), Numbers({0, 0, 0}));
  EXPECT_TRUE(jacobian.topRows(2).array().isNaN().all()) << jacobian;
  EXPECT_EQ(ByRows(jacobian.row(2)), Numbers({0, 0}));
}

TEST(Real, WorksInQuaternions) {
  ExpectSameAsDoubles(
      []<typename T>(const VectorX<T>& x) {
        const Eigen::Map<const Eigen::Quaternion<T>> given(x.data());
        const Eigen::Quaternion<T> q = given.normalized();
        const Eigen::Vector3<T> v = x.tail(3);
        const Eigen::Quaternion<T> r(Eigen::AngleAxis<T>(v.norm(), v.normalized()));
        const Eigen::Matrix3<T> matrix = q.toRotationMatrix();
        const Eigen::AngleAxis<T> back(q);
        return Join<T>((q * r.conjugate()).coeffs(), q * v, given.inverse().coeffs(), matrix,
                       Eigen::Quaternion<T>(matrix).coeffs(), q.slerp(v[0], r).coeffs(),
                       q.slerp(v[0], q).coeffs(), q.angularDistance(r), back.angle(), back.axis());
      },
      // Each of w, x, y and z is the largest once.
      {Point({0.1, 0.2, -0.3, 0.9, 0.3, -0.5, 0.4}), Point({-0.9, 0.2, 0.3, 0.1, 0.3, -0.5, 0.4}),
       Point({0.1, 0.9, 0.3, -0.2, 0.6, 0.5, 0.4}), Point({0.1, -0.2, 0.9, -0.3, 0.3, 0.1, 0.4})});
}

TEST(Real, InvertsAtEverySize) {
  ExpectSameAsDoubles(
      []<typename T>(const VectorX<T>& x) {
        Eigen::Matrix<T, 6, 6> a(x.data());
        a(0, 0) = 0;  // So that it must pivot.
        const Eigen::Matrix3<T> small = a.template topLeftCorner<3, 3>();
        const Eigen::Matrix4<T> middle = a.template topLeftCorner<4, 4>();
        return Join<T>(small.inverse(), small.determinant(), middle.inverse(), middle.determinant(),
                       a.inverse(), a.determinant(), a.lu().solve(x.template tail<6>()));
      },
      {RandomPoint(36)});
}

// Each way to solve against the plain inverse, which spares compiling Eigen's own for doubles.
TEST(Real, SolvesByEachDecomposition) {
  const auto definite = []<typename T>(const VectorX<T>& x) -> Eigen::Matrix3<T> {
    const Eigen::Matrix3<T> m(x.data());
    return m * m.transpose() + Eigen::Matrix3d::Identity();
  };
  ExpectSame(
      [&](const VectorX<Real>& x) {
        const Eigen::Matrix3<Real> a = definite(x);
        const Eigen::Matrix3<Real> upper = a.triangularView<Eigen::Upper>();
        const Eigen::Vector3<Real> b = x.tail(3);
        const Eigen::MatrixX<Real> dynamic = a;
        Eigen::LLT<Eigen::MatrixX<Real>> llt;
        EXPECT_EQ(llt.compute(dynamic).info(), Eigen::Success);
        const Eigen::MatrixX<Real> l = llt.matrixL();
        Eigen::RowVectorX<Real> row = b.transpose();
        llt.matrixU().solveInPlace<Eigen::OnTheRight>(row);
        llt.matrixL().solveInPlace<Eigen::OnTheRight>(row);
        return Join<Real>(
            a.llt().solve(b), a.ldlt().solve(b), -(-a).ldlt().solve(b),
            upper.selfadjointView<Eigen::Upper>().llt().solve(b),
            upper.selfadjointView<Eigen::Upper>().ldlt().solve(b), dynamic.partialPivLu().solve(b),
            a.fullPivLu().solve(b), a.householderQr().solve(b), a.fullPivHouseholderQr().solve(b),
            llt.matrixU().solve(l.triangularView<Eigen::Lower>().solve(x.tail(3))), row);
      },
      [&](const VectorXd& x) -> VectorXd {
        return (definite(x).inverse() * x.tail<3>()).eval().replicate(11, 1);
      },
      {RandomPoint(12)});
}

TEST(Real, SolvesTallSystemsByLeastSquares) {
  ExpectSame(
      [](const VectorX<Real>& x) {
        return Join<Real>(
            Eigen::Matrix<Real, 5, 2>(x.data()).colPivHouseholderQr().solve(x.tail(5)));
      },
      [](const VectorXd& x) -> VectorXd {
        const Eigen::Matrix<double, 5, 2> a(x.data());
        return (a.transpose() * a).inverse() * (a.transpose() * x.tail<5>());
      },
      {RandomPoint(15)});
}

TEST(Real, GoesToAndFromValues) {
  pb::Graph graph;
  const pb::Value m = graph.Parameter("m", pb::MakeTensor({2, 3}, {1, 2, 3, 4, 5, 6}));
  const auto elements = pb::ElementsOf<2, Eigen::Dynamic>(m);
  const auto results =
      pb::Compute(graph, {ValueOf(graph, elements.transpose()), ValueOf(graph, elements.row(1)),
                          pb::ValueOf(graph, Eigen::Vector2d(7, 8))});
  EXPECT_EQ(ToString(results[0]), "float64[3, 2] [[1, 4], [2, 5], [3, 6]]");
  EXPECT_EQ(ToString(results[1]), "float64[3] [4, 5, 6]");
  EXPECT_EQ(ToString(results[2]), "float64[2] [7, 8]");
  pb::ElementsOf<3, 2>(m);
  EXPECT_THAT(graph.status(), FailsWith("real_test.cc"));
}

TEST(CompiledFunction, GivesJacobiansByEachArgumentThatIsNotGiven) {
  const auto f =
      Ok(pb::CompileJacobians<Eigen::Matrix2d, pb::Given<double>, Eigen::Vector2d, double>(
          [](const auto& m, auto scale, const auto& v, auto /*unused*/) {
            return (scale * m * v).eval();
          }));
  const auto [y, by_m, by_v, by_unused] = f(Eigen::Matrix2d{{1, 2}, {3, 4}}, 10, {5, 6}, 0);
  EXPECT_EQ(ByRows(y), Numbers({170, 390}));
  EXPECT_EQ(ByRows(by_m), Numbers({50, 0, 60, 0, 0, 50, 0, 60}));
  EXPECT_EQ(ByRows(by_v), Numbers({10, 20, 30, 40}));
  EXPECT_EQ(ByRows(by_unused), Numbers({0, 0}));
}

TEST(CompiledFunction, GivesAHessianOnManyThreads) {
  const auto f = Ok(pb::CompileHessian<Eigen::Vector2d, double>(
      [](const auto& x, auto t) { return x[0] * x[0] * t + x[1]; }));
  std::vector<std::jthread> threads;
  for (const double t : {1, 2, 3, 4}) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 500; ++i) {
        const double x = i;
        const auto [y, gradient, hessian] = f({x, 1}, t);
        ASSERT_EQ(y, x * x * t + 1);
        ASSERT_EQ(ByRows(gradient), Numbers({2 * x * t, 1, x * x}));
        ASSERT_EQ(ByRows(hessian), Numbers({2 * t, 0, 2 * x, 0, 0, 0, 2 * x, 0, 0}));
      }
    });
  }
}

TEST(CompiledFunction, NamesTheLineThatMadeANan) {
  const int line = __LINE__ + 1;
  const auto root = [](const Real& x) { return sqrt(x); };
  const auto f = Ok(pb::CompileFunction<double>(root, {.compile = {.check_finite = true}}));
  EXPECT_EQ(f(9), 3);
  EXPECT_THAT(f.Evaluate(-1), FailsWith("real_test.cc:" + std::to_string(line)));
}

TEST(CompiledFunction, RefusesWrongSizes) {
  const Function<Real> twice = [](const VectorX<Real>& x) { return 2 * x; };
  EXPECT_THAT(pb::CompileJacobians<VectorXd>(twice), FailsWith("one positive size for each"));
  const auto f = JacobianOf(twice, 2);
  EXPECT_THAT(f.Evaluate(Point({1})), FailsWith("argument 1 must have 2 elements"));
  EXPECT_TRUE(Near(ByRows(std::get<0>(f(Point({1})))), {pb::kNan, pb::kNan}));
}

#include "docs/existing-code.inc.declarations"

absl::Status Page() {
#include "docs/existing-code.inc"
  return absl::OkStatus();
}

TEST(Docs, TheirExistingCodeRuns) { EXPECT_EQ(Page(), absl::OkStatus()); }

}  // namespace
