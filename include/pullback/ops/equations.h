// Solutions of equations. Their derivatives come from the equations and not from the solvers'
// steps, and reach every outer value that the functions use. A built-in solver that does not
// converge fails the run. Each function is called once, while the graph is built.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <variant>

#include "pullback/value.h"

namespace pullback {

// From a float array to one of the same type.
using ArrayFunction = std::function<Value(Value)>;

// For symmetric positive definite matrices.
struct ConjugateGradients {
  // Of the residual's norm, relative to that of b: 1e-10 in float64, and 1e-5 in float32.
  std::optional<double> tolerance = {};
  int64_t max_iterations = 10'000;
  ArrayFunction preconditioner = {};  // Roughly the inverse of the product.
};

// For any matrix that has an inverse.
struct Gmres {
  std::optional<double> tolerance = {};  // As above.
  int64_t max_iterations = 10'000;
  int64_t restart = 40;  // It keeps twice this many arrays like b.
  ArrayFunction preconditioner = {};
};

// Forms the matrix and calls Solve, so a singular one gives NaN.
struct DenseSolver {};

// Your own, which is trusted. For a gradient, `product` is by the transposed matrix.
using LinearSolverFunction =
    std::function<Value(const ArrayFunction& product, Value b, bool transposed)>;

using LinearSolver = std::variant<Gmres, ConjugateGradients, DenseSolver, LinearSolverFunction>;

// The x with product(x) = b, for a linear `product`.
Value LinearSolve(const ArrayFunction& product, Operand b, const LinearSolver& solver = Gmres());

struct RootOptions {
  // Of the last step, relative to 1 + |x|. For Root it is 1e-8 in float64 and 3e-4 in float32, and
  // the error is about its square. For FixedPoint it is 1e-10 and 1e-5.
  std::optional<double> tolerance = {};
  std::optional<int64_t> max_iterations = {};  // 100 for Root, and 10,000 for FixedPoint.
  // For derivatives and Newton's steps: DenseSolver up to 1,024 unknowns, and Gmres beyond.
  std::optional<LinearSolver> linear_solver = {};
  // Your own, which is trusted and needs no derivative. It gets the residual, or the map.
  std::function<Value(const ArrayFunction&, Value guess)> solver = {};
};

// An x with residual(x) = 0, by Newton's method with a line search.
Value Root(const ArrayFunction& residual, Operand guess, const RootOptions& options = {});

// An x with map(x) = x, by applying the map again and again.
Value FixedPoint(const ArrayFunction& map, Operand guess, const RootOptions& options = {});

enum class OdeMethod : uint8_t {
  kDormandPrince,  // Explicit, of order 5.
  kRosenbrock,     // For stiff systems: RODAS, of order 4, with a dense Jacobian.
};

struct OdeOptions {
  OdeMethod method = OdeMethod::kDormandPrince;
  // A step's error in each element stays below absolute + relative·|y|. They are 1e-8 and 1e-10 in
  // float64, and 1e-5 and 1e-7 in float32.
  std::optional<double> relative_tolerance = {};
  std::optional<double> absolute_tolerance = {};
  std::optional<double> max_step = {};  // For inputs so brief that a long step could miss them.
  int64_t max_steps = 100'000;          // Between two of the times, with the rejected ones.
};

// Integrates y′ = slope(t, y) from `initial` at times[0], and gives y at each of the times along a
// new first axis. They may rise or fall. If it fails, the run's error gives the time reached.
Value Odeint(const std::function<Value(Value t, Value y)>& slope, Operand initial, Value times,
             const OdeOptions& options = {});

}  // namespace pullback
