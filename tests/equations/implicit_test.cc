#include <cmath>

#include "pullback/ops/equations.h"
#include "support/testing.h"

namespace pullback {
namespace {

class Equations : public GraphTest {
 protected:
  Value Real(double value) { return Scalar(value, kFloat64); }
  Value Random(const Extents& shape) { return Data(RandomTensor(shape, ++seed_, kFloat64)); }
  Value Identity(int64_t size) { return DiagonalMatrix(graph.Full({size}, 1, kFloat64)); }

  // In value, in both modes and in second order.
  void ExpectAlike(Value actual, Value expected, Value x, double tolerance = 1e-7) {
    const auto derived = [&](Value y) {
      const Value loss = Sum(Sin(y));
      return Compute(graph, {y, Grad(loss, x), Jvp(y, x, x), HessianVectorProduct(loss, x, x),
                             Grad(Sum(Square(Grad(loss, x))), x)});
    };
    const std::vector<Tensor> wanted = derived(expected);
    for (size_t i = 0; const Tensor& result : derived(actual)) {
      EXPECT_TRUE(Near(result, wanted[i].ToDoubles(), tolerance)) << "derivative " << i;
      ++i;
    }
  }

 private:
  uint64_t seed_ = 0;
};

Value SquareRoot(Value a, Value guess, const RootOptions& options = {}) {
  return Root([&](Value x) { return x * x - a; }, guess, options);
}

ArrayFunction Times(Value matrix) {
  return [=](Value v) { return MatMul(matrix, v); };
}

TEST_F(Equations, NewtonStartedAtItsRootHasTheRootsDerivatives) {
  const Value a = Real(9);
  const Value guess = Real(3);
  const Value root = SquareRoot(a, guess);
  EXPECT_TRUE(Gives(Grad(root, a), {1.0 / 6}, 1e-15));
  EXPECT_TRUE(Gives(Grad(root, guess), {0}));
  ExpectAlike(root, Sqrt(a), a, 1e-14);
}

TEST_F(Equations, NewtonFindsTinyRootsAndRootsAtZero) {
  EXPECT_TRUE(Gives(1e15 * SquareRoot(Real(4e-30), Real(1)), {2}, 1e-12));
  EXPECT_TRUE(Gives(Root([](Value x) { return Exp(x) - 1; }, Real(2)), {0}, 1e-15));
  EXPECT_TRUE(Gives(SquareRoot(Real(0), Real(0)), {0}));
}

TEST_F(Equations, TheLineSearchKeepsNewtonFromOvershooting) {
  EXPECT_TRUE(Gives(Root([](Value x) { return Atan(x - 1); }, Real(30)), {1}, 1e-14));
  EXPECT_TRUE(Gives(Root([](Value x) { return Log(x); }, Real(30)), {1}, 1e-14));
}

TEST_F(Equations, ASystemsRootIsTheSameByEachLinearSolver) {
  const Value a = 0.2 * Random({5, 5}) + Identity(5);
  const Value b = Random({5});
  for (const LinearSolver& solver : {LinearSolver(DenseSolver()), LinearSolver(Gmres())}) {
    ExpectAlike(Root([&](Value x) { return MatMul(a, Sinh(x)) - b; }, b, {.linear_solver = solver}),
                Asinh(Solve(a, b)), a);
  }
}

TEST_F(Equations, AFixedPointHasTheDerivativesOfItsEquation) {
  const Value a = 0.2 * Random({4, 4});
  const Value b = Random({4});
  ExpectAlike(FixedPoint([&](Value x) { return MatMul(a, x) + b; }, b), Solve(Identity(4) - a, b),
              a);
}

TEST_F(Equations, TheResidualMayHoldALoop) {
  const Value a = Real(5);
  const auto residual = [&](Value x) {
    const auto step = [&](const Values& p, const Values&) { return ScanResult{{p[0] * x / a}}; };
    return Scan({x}, {}, step, {.length = 3}).carries[0] - 1;
  };
  ExpectAlike(Root(residual, a), Pow(a, 0.75), a);
}

TEST_F(Equations, ABisectionOfYourOwnGetsImplicitDerivatives) {
  const auto bisect = [](const ArrayFunction& f, Value high) {
    return While(
        {ZerosLike(high), high}, [](const Values& ends) { return ends[1] - ends[0] > 1e-13; },
        [&](const Values& ends) {
          const Value middle = (ends[0] + ends[1]) / 2;
          const Value above = f(middle) > 0;
          return Values{Where(above, ends[0], middle), Where(above, middle, ends[1])};
        })[0];
  };
  const Value a = Real(2);
  ExpectAlike(SquareRoot(a, a, {.solver = bisect}), Sqrt(a), a, 1e-11);
}

TEST_F(Equations, KrylovMethodsAgreeWithSolve) {
  const Value m = Random({60, 60});
  const Value b = Random({60});
  const Value positive = MatMul(m, m, {.transpose_b = true}) + Identity(60);
  const ArrayFunction jacobi = [&](Value r) { return r / Diagonal(positive); };
  ExpectAlike(LinearSolve(Times(positive), b, ConjugateGradients{.preconditioner = jacobi}),
              Solve(positive, b), m);
  const Value lopsided = m + 7 * Identity(60);
  ExpectAlike(LinearSolve(Times(lopsided), b, Gmres{.restart = 7}), Solve(lopsided, b), m);
}

TEST_F(Equations, GmresOutlastsStagnation) {
  const auto shifted = [](Value v) { return Concat({v[{.start = 1}], v[{0, 1}]}, 0); };
  EXPECT_TRUE(Gives(LinearSolve(shifted, Vector({1, 0, 0, 0, 0})), {0, 1, 0, 0, 0}));
}

TEST_F(Equations, GmresStopsAtWhatFloat32CanResolve) {
  const auto laplace = [](Value v) {
    const Value padded = Pad(v, {1}, {1});
    return 2 * v - padded[{.start = 2}] - padded[{.stop = -2}];
  };
  // The solution of −u″ = 0.1 is a parabola.
  const Value u = LinearSolve(laplace, Vector(Numbers(59, 0.1)));
  EXPECT_TRUE(Gives(u[29], {45}, 1e-4));
}

TEST_F(Equations, ARightHandSideMayBeZeroTinyOrNan) {
  for (const LinearSolver& solver : {LinearSolver(ConjugateGradients()), LinearSolver(Gmres())}) {
    const auto solve = [&](const Numbers& b) {
      return LinearSolve([&](Value v) { return Vector({2, 4}) * v; }, Vector(b), solver);
    };
    EXPECT_TRUE(Gives(solve({0, 0}), {0, 0}));
    EXPECT_TRUE(Gives(1e30 * solve({2e-30, 2e-30}), {1, 0.5}));
    EXPECT_TRUE(Gives(solve({kNan, 1}), {kNan, kNan}));
  }
}

TEST_F(Equations, ALinearSolverOfYourOwnIsToldOfTransposes) {
  const Value a = Random({3, 3}) + 3 * Identity(3);
  const Value b = Random({3});
  const Value inverse = StopGradient(Inverse(a));
  const auto own = [&](const ArrayFunction&, Value right, bool transposed) {
    return MatMul(transposed ? Transpose(inverse) : inverse, right);
  };
  ExpectAlike(LinearSolve(Times(a), b, own), Solve(a, b), a);
}

TEST_F(Equations, SizesMayBeNamed) {
  const Value a = graph.Input("a", kFloat64, {"n"});
  const std::vector<double> squares = {4, 9, 16};
  const Value roots = SquareRoot(a, a);
  EXPECT_TRUE(
      Near(Compute(graph, {Grad(Sum(roots), a)}, {{a, squares}})[0], {0.25, 1.0 / 6, 0.125}));
}

TEST_F(Equations, NotConvergingIsAnErrorOfTheCallersLine) {
  const Value a = Real(-1);
  const Value root = SquareRoot(a, Real(2));
  EXPECT_THAT(RunStatus(root), FailsWith("Newton's method did not converge"));
  EXPECT_THAT(RunStatus(Grad(root, a)), FailsWith("implicit_test.cc"));
  EXPECT_THAT(RunStatus(FixedPoint([](Value x) { return 1 - x; }, a)),
              FailsWith("the iteration did not converge"));
  const ArrayFunction singular = Times(Data({2, 2}, {1, 1, 1, 1}));
  EXPECT_THAT(RunStatus(LinearSolve(singular, Vector({1, 2}))),
              FailsWith("GMRES did not converge"));
  EXPECT_THAT(RunStatus(LinearSolve(singular, Vector({1, 2}), ConjugateGradients())),
              FailsWith("conjugate gradients did not converge"));
}

TEST_F(Equations, BadFunctionsAndOptionsAreRefused) {
  const auto refusal = [&](const ArrayFunction& f, const RootOptions& options = {}) {
    graph = Graph();
    Root(f, Vector({1, 2}), options);
    return graph.status();
  };
  EXPECT_THAT(refusal([](Value x) { return Sum(x); }),
              FailsWith("must be float32[2], not float32[]"));
  EXPECT_THAT(refusal([](Value x) { return Dropout(x); }), FailsWith("draw them outside"));
  EXPECT_THAT(refusal([](Value x) { return x; }, {.tolerance = 0}), FailsWith("must be positive"));
  EXPECT_THAT(refusal([](Value x) { return x; },
                      {.solver = [](const ArrayFunction& f, Value x) { return f(x[0]); }}),
              FailsWith("argument must be float32[2]"));
}

}  // namespace
}  // namespace pullback
