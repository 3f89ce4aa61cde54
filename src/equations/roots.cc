// Newton's method and the plain iteration, each as the solver of a Root.
#include <limits>

#include "equations/implicit.h"
#include "equations/linear_solvers.h"
#include "pullback/autodiff.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/distance.h"

namespace pullback {
namespace internal {
namespace {

struct Stopping {
  Value IsClose(Value x, Value step) const { return All(Abs(step) <= tolerance * (1 + Abs(x))); }

  double tolerance;
  int64_t max_iterations;
};

struct Move {
  Value next;
  Value step;  // In full, of which `next` may have taken only a part.
};

// Once it is close it goes on while the steps shrink, so that a tiny solution gets its digits too.
Value Converge(const char* method, const Stopping& stopping, Value guess,
               const std::function<Move(Value)>& move) {
  enum Carry : uint8_t { kX, kStepSize, kClose, kFinished, kCount };
  Builder& builder = *guess.builder();
  const Value no = Resolve(builder, false, kBool);
  const Values last = While(
      {guess, ScalarLike(guess, std::numeric_limits<double>::infinity()), no, no,
       Resolve(builder, 0, kInt64)},
      [&](const Values& now) { return !now[kFinished] && now[kCount] < stopping.max_iterations; },
      [&](const Values& now) -> Values {
        const auto [next, step] = move(now[kX]);
        const Value size = Max(Abs(step));
        const Value finite = All(IsFinite(next));
        const Value close = finite && stopping.IsClose(next, step);
        const Value exact = All(Abs(step) <= stopping.tolerance * Abs(next));
        return {next, size, close, !finite || exact || (close && size >= now[kStepSize]),
                now[kCount] + 1};
      });
  return Check(last[kX], last[kClose],
               Text(method, " did not converge to a tolerance of ", stopping.tolerance, " in ",
                    stopping.max_iterations, " iterations, or met a value that is not finite"));
}

Stopping StoppingOf(const RootOptions& options, double tolerance, int64_t max_iterations) {
  RequirePositive("max_iterations", options.max_iterations.value_or(max_iterations));
  return {tolerance, options.max_iterations.value_or(max_iterations)};
}

class Equation {
 public:
  Equation(const Caller& caller, ArrayFunction residual, Value guess, const RootOptions& options)
      : caller_(caller),
        residual_(std::move(residual)),
        guess_(guess),
        linear_solver_(Prepared(caller, options.linear_solver.value_or(SolverFor(guess)), guess)) {}

  Value RootBy(const ArrayFunction& solve) const {
    return AddRoot(guess_, solve, residual_, [&](const Values& x_and_b) {
      const ArrayFunction product = Linearized(x_and_b[0], residual_(x_and_b[0]));
      return Values{AddLinearSolve(caller_, linear_solver_, product, x_and_b[1])};
    });
  }

  Move NewtonMove(Value x, const Stopping& stopping) const {
    const Value residual = residual_(x);
    const Value solved =
        RunLinearSolver(caller_, linear_solver_, Linearized(x, residual), residual);
    const Value step = Where(All(residual == 0), 0, -solved);  // A root needs no regular Jacobian.
    return {x + PartToTake(x, step, Norm2(residual), stopping.IsClose(x, step)) * step, step};
  }

 private:
  static LinearSolver SolverFor(Value x) {
    constexpr int64_t kMostDense = 1024;
    const Dim size = ElementCount(x.shape());
    return size.is_known() && size.size() <= kMostDense ? LinearSolver(DenseSolver()) : Gmres();
  }

  ArrayFunction Linearized(Value x, Value residual) const {
    return caller_.Traced("the residual", x,
                          [&](Value tangent) { return Jvp(residual, x, tangent); });
  }

  // Halves the step until the residual falls. Where none does, as in rounding noise, it takes all.
  Value PartToTake(Value x, Value step, Value error, Value is_close) const {
    constexpr double kLeastPart = 0x1p-60;
    const Value part = While(
        {ScalarLike(x, 1)},
        [&](const Values& now) {
          const Value falls = Norm2(residual_(x + now[0] * step)) < (1 - 1e-4 * now[0]) * error;
          return !is_close && !falls && now[0] > kLeastPart;
        },
        [](const Values& now) { return Values{now[0] / 2}; })[0];
    return Where(part > kLeastPart, part, 1);
  }

  const Caller& caller_;
  ArrayFunction residual_;
  Value guess_;
  LinearSolver linear_solver_;
};

ArrayFunction OwnSolver(const Caller& caller, const RootOptions& options, ArrayFunction function) {
  return [&, function = std::move(function)](Value guess) {
    return caller.Call("the solver", guess, [&] { return options.solver(function, guess); });
  };
}

Value BuildRoot(const Caller& caller, const ArrayFunction& residual, Value guess,
                const RootOptions& options) {
  const Equation equation(caller, residual, guess, options);
  if (options.solver) return equation.RootBy(OwnSolver(caller, options, residual));
  const Stopping stopping =
      StoppingOf(options, ToleranceOr(options.tolerance, guess, 3e-4, 1e-8), 100);
  return equation.RootBy([&](Value start) {
    return Converge("Newton's method", stopping, start,
                    [&](Value x) { return equation.NewtonMove(x, stopping); });
  });
}

Value BuildFixedPoint(const Caller& caller, const ArrayFunction& map, Value guess,
                      const RootOptions& options) {
  const Equation equation(caller, [&](Value x) { return x - map(x); }, guess, options);
  if (options.solver) return equation.RootBy(OwnSolver(caller, options, map));
  const Stopping stopping =
      StoppingOf(options, ToleranceOr(options.tolerance, guess, 1e-5, 1e-10), 10'000);
  return equation.RootBy([&](Value start) {
    return Converge("the iteration", stopping, start, [&](Value x) {
      const Value next = map(x);
      return Move{next, next - x};
    });
  });
}

Value BuildWith(decltype(BuildRoot)* build, const char* op, const ArrayFunction& function,
                const Operand& guess, const RootOptions& options) {
  const Caller caller(op, guess);
  return Build(op, {guess}, [&](Builder&) {
    RequireDomain(guess.value(), Domain::kFloats);
    return build(caller, caller.Traced("the function", guess.value(), function), guess.value(),
                 options);
  });
}

}  // namespace
}  // namespace internal

Value Root(const ArrayFunction& residual, Operand guess, const RootOptions& options) {
  return internal::BuildWith(internal::BuildRoot, "Root", residual, guess, options);
}

Value FixedPoint(const ArrayFunction& map, Operand guess, const RootOptions& options) {
  return internal::BuildWith(internal::BuildFixedPoint, "FixedPoint", map, guess, options);
}

}  // namespace pullback
