#include "equations/linear_solvers.h"

#include <cmath>

#include "pullback/autodiff.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/distance.h"
#include "pullback/ops/index.h"
#include "pullback/ops/linear_algebra.h"
#include "pullback/ops/matrix.h"

namespace pullback::internal {
namespace {

Value AsVector(Value x) { return Reshape(x, {ElementCount(x.shape())}); }

ArrayFunction OnVectors(const ArrayFunction& function, Value like) {
  if (!function) return [](Value vector) { return vector; };
  return [=](Value vector) { return AsVector(function(Reshape(vector, like.shape()))); };
}

Value NoneYet(Value beside) { return Resolve(*beside.builder(), 0, kInt64); }

std::string Unconverged(const char* method, const auto& options, const char* hint) {
  return Text(method, " did not converge to a tolerance of ", *options.tolerance, " in ",
              options.max_iterations, " iterations; ", hint);
}

Value Iterate(const ConjugateGradients& options, const ArrayFunction& product,
              const ArrayFunction& precondition, Value b) {
  enum Carry : uint8_t { kX, kResidual, kDirection, kWeight, kCount };
  const Value goal = *options.tolerance * *options.tolerance * Dot(b, b);
  const auto error = [](const Values& now) { return Dot(now[kResidual], now[kResidual]); };
  const Values last = While(
      {ZerosLike(b), b, ZerosLike(b), ScalarLike(b, 1), NoneYet(b)},
      [&](const Values& now) { return error(now) > goal && now[kCount] < options.max_iterations; },
      [&](const Values& now) -> Values {
        const Value z = precondition(now[kResidual]);
        const Value weight = Dot(now[kResidual], z);
        const Value direction = z + weight / now[kWeight] * now[kDirection];
        const Value image = product(direction);
        const Value length = weight / Dot(direction, image);
        return {now[kX] + length * direction, now[kResidual] - length * image, direction, weight,
                now[kCount] + 1};
      });
  return Check(last[kX], error(last) <= goal,
               Unconverged("conjugate gradients", options,
                           "the matrix must be symmetric and positive definite"));
}

// One or more directions, and what the product makes of them.
struct Mapping {
  Value direction;
  Value image;
};

// By modified Gram-Schmidt, against the first `count` images of the basis.
Mapping Orthonormalized(const Mapping& next, const Mapping& basis, Value count) {
  enum Carry : uint8_t { kRow, kDirection, kImage };
  const Values last = While(
      {NoneYet(count), next.direction, next.image},
      [&](const Values& now) { return now[kRow] < count; },
      [&](const Values& now) -> Values {
        const Value earlier = Gather(basis.image, now[kRow]);
        const Value overlap = Dot(earlier, now[kImage]);
        return {now[kRow] + 1, now[kDirection] - overlap * Gather(basis.direction, now[kRow]),
                now[kImage] - overlap * earlier};
      });
  const Value norm = Norm2(last[kImage]);
  return {last[kDirection] / norm, last[kImage] / norm};
}

struct Cycle {
  Value x;
  Value residual;  // By the recurrence, which rounding lets drift from the true one.
  Value count;
};

// GMRES in the adaptive simpler form of Jiránek and Rozložník, which has no least-squares problem
// to solve: it keeps directions whose images are orthonormal.
Cycle RunCycle(const Gmres& options, const ArrayFunction& product,
               const ArrayFunction& precondition, const Cycle& start, Value goal) {
  enum Carry : uint8_t { kX, kResidual, kCount, kCandidate, kDirections, kImages };
  Builder& builder = *goal.builder();
  const Dim room = MinDim(options.restart, start.x.dim(0));
  const Value end = Minimum(start.count + DimValue(builder, room, kInt64), options.max_iterations);
  const Value empty = Full(builder, {goal.dtype(), {room, start.x.dim(0)}}, 0);
  const Values last = While(
      {start.x, start.residual, start.count, start.residual, empty, empty},
      [&](const Values& now) { return Norm2(now[kResidual]) > goal && now[kCount] < end; },
      [&](const Values& now) -> Values {
        const Value row = now[kCount] - start.count;
        const Value candidate = precondition(now[kCandidate]);
        const auto [direction, image] =
            Orthonormalized({candidate, product(candidate)}, {now[kDirections], now[kImages]}, row);
        const Value length = Dot(image, now[kResidual]);
        const Value residual = now[kResidual] - length * image;
        // A residual that has hardly changed would add nothing new to the basis.
        const Value has_fallen = Norm2(residual) < 0.9 * Norm2(now[kResidual]);
        return {now[kX] + length * direction,
                residual,
                now[kCount] + 1,
                Where(has_fallen, residual, image),
                DynamicUpdateSlice(now[kDirections], Unsqueeze(direction, 0), 0, row),
                DynamicUpdateSlice(now[kImages], Unsqueeze(image, 0), 0, row)};
      });
  return {last[kX], last[kResidual], last[kCount]};
}

Value Iterate(const Gmres& options, const ArrayFunction& product, const ArrayFunction& precondition,
              Value b) {
  enum Carry : uint8_t { kX, kResidual, kCount, kConverged };
  const Value goal = *options.tolerance * Norm2(b);
  const Values last = While(
      {ZerosLike(b), b, NoneYet(b), Norm2(b) <= goal},
      [&](const Values& now) {
        return !now[kConverged] && Norm2(now[kResidual]) > goal &&
               now[kCount] < options.max_iterations;
      },
      [&](const Values& now) -> Values {
        const Cycle cycle =
            RunCycle(options, product, precondition, {now[kX], now[kResidual], now[kCount]}, goal);
        const Value residual = b - product(cycle.x);
        const Value error = Norm2(residual);
        // The product's own rounding may keep the true residual above the goal.
        const Value at_floor = Norm2(cycle.residual) <= goal && 2 * error > Norm2(now[kResidual]) &&
                               error <= goal / std::sqrt(*options.tolerance);
        return {cycle.x, residual, cycle.count, error <= goal || at_floor};
      });
  return Check(last[kX], last[kConverged],
               Unconverged("GMRES", options,
                           "unless the matrix is singular, raise restart or add a preconditioner"));
}

// At unit scale no square underflows. A b that is not finite gives NaN, as it does in Solve.
Value SolveByIterating(const auto& options, const ArrayFunction& product, Value b) {
  const Value scale = Maximum(Max(Abs(b)), 0);
  const Value unit = Where(scale > 0 && IsFinite(scale), AsVector(b) / scale, 0);
  const Value x =
      Iterate(options, OnVectors(product, b), OnVectors(options.preconditioner, b), unit);
  return Reshape(x * scale, b.shape());
}

Value SolveDensely(const ArrayFunction& product, Value b) {
  const Dim size = ElementCount(b.shape());
  if (size == 1) return b / product(OnesLike(b));
  const Value units = b.builder()->Add("Eye", {}, {{"size", size}, {"dtype", b.dtype()}});
  const Value columns = Vmap(units, OnVectors(product, b));
  return Reshape(Solve(MatrixTranspose(columns), AsVector(b)), b.shape());
}

void Prepare(const Caller& caller, auto& options, Value b) {
  options.tolerance = ToleranceOr(options.tolerance, b, 1e-5, 1e-10);
  RequirePositive("max_iterations", options.max_iterations);
  if (options.preconditioner) {
    options.preconditioner = caller.Traced("the preconditioner", b, options.preconditioner);
  }
}

}  // namespace

LinearSolver Prepared(const Caller& caller, LinearSolver solver, Value b) {
  if (auto* gmres = std::get_if<Gmres>(&solver)) {
    RequirePositive("restart", gmres->restart);
    Prepare(caller, *gmres, b);
  } else if (auto* gradients = std::get_if<ConjugateGradients>(&solver)) {
    Prepare(caller, *gradients, b);
  } else if (const auto* own = std::get_if<LinearSolverFunction>(&solver)) {
    Require(*own != nullptr, "the linear solver is empty");
  }
  return solver;
}

Value RunLinearSolver(const Caller& caller, const LinearSolver& solver,
                      const ArrayFunction& product, Value b, bool transposed) {
  if (const auto* gmres = std::get_if<Gmres>(&solver)) return SolveByIterating(*gmres, product, b);
  if (const auto* gradients = std::get_if<ConjugateGradients>(&solver)) {
    return SolveByIterating(*gradients, product, b);
  }
  if (const auto* own = std::get_if<LinearSolverFunction>(&solver)) {
    return caller.Call("the linear solver", b, [&] { return (*own)(product, b, transposed); });
  }
  return SolveDensely(product, b);
}

}  // namespace pullback::internal
