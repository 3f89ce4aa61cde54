#include "pullback/ops/linear_algebra.h"

#include "ops/families.h"
#include "ops/linalg/batched.h"
#include "ops/linalg/large_factorizations.h"
#include "ops/linalg/small_factorizations.h"

namespace pullback {

using internal::Apply;

Value Cholesky(Operand a) { return Apply("Cholesky", {a}); }
Value Solve(Operand a, Operand b) { return Apply("Solve", {a, b}); }
Value TriangularSolve(Operand a, Operand b, const TriangularSolveOptions& options) {
  return Apply("TriangularSolve", {a, b}, {{"lower", options.lower}});
}
Value Inverse(Operand a) { return Apply("Inverse", {a}); }
Value Determinant(Operand a) { return Apply("Determinant", {a}); }
SignedLog LogDeterminant(Operand a) {
  const Values results = Apply("LogDeterminant", 2, {a});
  return {results[0], results[1]};
}
Eigensystem SymmetricEigen(Operand a) {
  const Values results = Apply("SymmetricEigen", 2, {a});
  return {results[0], results[1]};
}

namespace internal {
namespace {

Value SumEach(Value matrices) { return Sum(matrices, {.axes = {1, 2}}); }
// The symmetric matrix that a lower triangle stands for.
Value Mirrored(Value a) { return Tril(a) + T(Tril(a, -1)); }

Type SolvedType(const Call& call) {
  const auto& triangle = call.attributes.Get<std::string>("triangle");
  Require(triangle == "none" || triangle == "lower" || triangle == "upper",
          "the triangle must be none, lower or upper");
  const Type square = SquareType({call.builder, call.op, call.operands.first(1), call.attributes});
  Require(call[1].rank() == 3 &&
              call.Equal(Replaced(square.shape, 2, {}), Replaced(call[1].shape(), 2, {})),
          "cannot solve ", call[0].shape(), " for ", call[1].shape());
  return {SharedDType(call.operands), call[1].shape()};
}

// The derivatives of a kernel of two operands, as those of a formula for it.
using Formula = Value (*)(Value, Value);

Value JvpOf(Formula formula, const Call& call, const Values& tangents) {
  Values sources = {Copy(call[0]), Copy(call[1])};
  const Value result = formula(sources[0], sources[1]);
  for (size_t i = 0; i < sources.size(); ++i) sources[i] = tangents[i].ok() ? sources[i] : Value();
  return call.differentiator->push_forward({result}, sources, tangents)[0];
}

Values VjpOf(Formula formula, const Call& call, const Values& g, const std::vector<bool>& wanted) {
  Values sources = {Copy(call[0]), Copy(call[1])};
  const Value result = formula(sources[0], sources[1]);
  for (size_t i = 0; i < sources.size(); ++i) sources[i] = wanted[i] ? sources[i] : Value();
  return call.differentiator->pull_back({result}, sources, g);
}

Value HalfLower(Value a) { return 0.5 * (Tril(a) + Tril(a, -1)); }

// dL = L·Φ(L⁻¹·dA·L⁻ᵀ), where Φ takes the lower triangle with half the diagonal.
Value CholeskyJvp(const Call& call, const Values& tangents) {
  const Value l = call.result();
  const Value inner = BatchSolve(l, T(BatchSolve(l, Mirrored(tangents[0]), "lower")), "lower");
  return MatMul(l, HalfLower(inner));
}

// Its transpose, given a solve with an upper triangle. The kernel takes a sixth of the operations.
Value CholeskyPullbackWith(absl::FunctionRef<Value(Value, Value)> solve, Value l, Value g) {
  const Value outer = solve(T(l), T(solve(T(l), HalfLower(MatMul(T(Tril(l)), g)))));
  return Tril(outer) + Tril(T(outer), -1);
}

Value CholeskyPullback(Value l, Value g) {
  return CholeskyPullbackWith([](Value u, Value b) { return BatchSolve(u, b, "upper"); }, l, g);
}

Values SmallCholeskyPullback(const Call& call) {
  if (!IsSmall(call)) return {};
  const auto solve = [&](Value u, Value b) {
    return SmallSolve(
        {call.builder, call.op, Values{u, b}, {{"triangle", std::string("upper")}}})[0];
  };
  return {CholeskyPullbackWith(solve, call[0], call[1])};
}

Value ReadPart(const Call& call, Value a) {
  const auto& triangle = call.attributes.Get<std::string>("triangle");
  if (triangle == "none") return a;
  return triangle == "lower" ? Tril(a) : Triu(a);
}

Value SolveJvp(const Call& call, const Values& t) {
  return call.Reapply(
      {call[0],
       AddTerms(t[1], t[0].ok() ? -MatMul(ReadPart(call, t[0]), call.result()) : Value())});
}

Values SolveVjp(const Call& call, const Values& cotangents, const std::vector<bool>& /*wanted*/) {
  std::string triangle = call.attributes.Get<std::string>("triangle");
  if (triangle != "none") triangle = triangle == "lower" ? "upper" : "lower";
  const Value for_b = BatchSolve(T(call[0]), cotangents[0], triangle);
  return {ReadPart(call, -MatMul(for_b, T(call.result()))), for_b};
}

Values DeterminantJvp(const Call& call, const Values& t) {
  return {SumEach(t[0] * Apply("BatchCofactors", {call[0]})), Value(),
          SumEach(t[0] * T(Inverse(call[0])))};
}

Value CofactorSlope(Value a, Value direction) {
  return Apply("BatchCofactorSlope", {a, direction});
}

Value CofactorJvp(const Call& call, const Values& t) { return CofactorSlope(call[0], t[0]); }

// The slope again, from C = det(A)·A⁻ᵀ, for the determinant's third derivative. Its terms cancel
// with the square of the condition number.
Value CofactorSlopeByInverse(Value a, Value direction) {
  const Value cofactors = Apply("BatchCofactors", {a});
  const Value inverse = T(Inverse(a));
  const auto largest = [](Value m) { return Max(Abs(m), {{1, 2}, true}); };
  const Value accurate = Square(largest(a) * largest(inverse)) * LeastGap(a.dtype()) < 1;
  return (AsMatrices(SumEach(direction * cofactors)) * inverse -
          MatMul(MatMul(cofactors, T(direction)), inverse)) *
         NanUnless(accurate, a.dtype());
}

Value CofactorSlopeJvp(const Call& call, const Values& t) {
  const Value of_direction = t[1].ok() ? CofactorSlope(call[0], t[1]) : Value();
  if (!t[0].ok()) return of_direction;
  return AddTerms(of_direction, JvpOf(CofactorSlopeByInverse, call, {t[0], Value()}));
}

// A Hessian is its own transpose.
Values CofactorSlopeVjp(const Call& call, const Values& g, const std::vector<bool>& wanted) {
  const Value for_direction = CofactorSlope(call[0], g[0]);
  if (!wanted[0]) return {Value(), for_direction};
  return {VjpOf(CofactorSlopeByInverse, call, g, {true, false})[0], for_direction};
}

// The vectors turn at a rate of 1 / gap. Where rounding has made the gap, they have no derivative.
Values EigenJvp(const Call& call, const Values& t) {
  const Value vectors = call.results[1];
  const Value rotated = MatMul(T(vectors), MatMul(Mirrored(t[0]), vectors));
  return {Diagonal(rotated),
          MatMul(vectors, OffDiagonal(rotated * ReciprocalGaps(call.results[0])))};
}

void RegisterCholesky(OpRegistry& ops) {
  OpDef factor = Batched("BatchCholesky", "Cholesky of [batch, n, n].", dense::Cholesky, SquareType,
                         CholeskyJvp);
  factor.vjp = [](const Call& c, const Values& g, const std::vector<bool>& /*wanted*/) {
    return Values{Apply("BatchCholeskyPullback", {c.result(), g[0]})};
  };
  factor.expand_small = SmallCholesky;
  ops.Add(std::move(factor));
  OpDef pullback =
      Batched("BatchCholeskyPullback",
              "The cotangent of Cholesky's input, from its result and the cotangent of that.",
              dense::CholeskyPullback, SquareType, std::bind_front(JvpOf, &CholeskyPullback));
  pullback.arity = 2;
  pullback.vjp = std::bind_front(VjpOf, &CholeskyPullback);
  pullback.expand_small = SmallCholeskyPullback;
  ops.Add(std::move(pullback), {Trait::kMixesMatrices});
}

void RegisterDeterminant(OpRegistry& ops) {
  OpDef determinant = Batched(
      "BatchDeterminant", "The determinants of [batch, n, n], their signs and their logarithms.",
      dense::Determinant,
      [](const Call& c) { return Types(3, Type{SquareType(c).dtype, {c[0].dim(0)}}); },
      DeterminantJvp);
  determinant.expand_small = SmallDeterminant;
  determinant.expand_large = LargeDeterminant;
  ops.Add(std::move(determinant));
  OpDef cofactors = Batched("BatchCofactors",
                            "The cofactors of [batch, n, n], which are the determinant's gradient.",
                            dense::Cofactors, SquareType, CofactorJvp);
  cofactors.expand_small = SmallCofactors;
  ops.Add(std::move(cofactors));
  OpDef slope = Batched("BatchCofactorSlope",
                        "How the cofactors of [batch, n, n] change along a second input.",
                        dense::CofactorSlope, SquareType, CofactorSlopeJvp);
  slope.arity = 2;
  slope.vjp = CofactorSlopeVjp;
  ops.Add(std::move(slope), {Trait::kMixesMatrices});
}

void RegisterPrimitives(OpRegistry& ops) {
  RegisterCholesky(ops);
  RegisterDeterminant(ops);
  ops.Add(Batched(
      "BatchSymmetricEigen", "SymmetricEigen of [batch, n, n].", dense::SymmetricEigen,
      [](const Call& c) {
        const Type square = SquareType(c);
        return Types{{square.dtype, Replaced(square.shape, 2, {})}, square};
      },
      EigenJvp));
  OpDef solve = Batched("BatchSolve",
                        "Solves [batch, n, n], or its lower or upper triangle, for [batch, n, k].",
                        dense::Solve, SolvedType, SolveJvp);
  solve.arity = 2;
  solve.attributes = {{"triangle", std::string("none")}};
  solve.vjp = SolveVjp;
  solve.expand_small = SmallSolve;
  solve.expand_large = LargeSolve;
  ops.Add(std::move(solve), {Trait::kMixesColumns});
}

// `count` results of the primitive, from `first` on.
OpDef OfSquares(std::string name, std::string summary, const char* primitive, int first,
                int count) {
  return {.name = std::move(name), .summary = std::move(summary), .expand = [=](const Call& call) {
            const Values all = OverBatch(call, SquareBatch(call), primitive);
            return Values(all.begin() + first, all.begin() + first + count);
          }};
}

Value SolveAny(const Call& call, Value b, const std::string& triangle) {
  if (b.rank() == 1) return Squeeze(SolveAny(call, Unsqueeze(b, 1), triangle), -1);
  const Shape batch = BroadcastShapes(call, SquareBatch(call), BatchOf(b));
  Require(call.Equal(call[0].dim(-1), b.dim(-2)), "cannot solve ", call[0].shape(), " for ",
          b.shape());
  return Restored(BatchSolve(Flattened(call[0], batch), Flattened(b, batch), triangle), batch);
}

}  // namespace

void RegisterLinearAlgebra(OpRegistry& ops) {
  RegisterPrimitives(ops);
  RegisterDecompositions(ops);
  RegisterMatrixFunctions(ops);
  RegisterSparseMatrices(ops);
  ops.Add(OfSquares("Cholesky",
                    "The lower triangular L with L·Lᵀ = A, from the lower triangle of A.",
                    "BatchCholesky", 0, 1));
  ops.Add(OfSquares("Determinant", "The determinant of each matrix.", "BatchDeterminant", 0, 1));
  ops.Add(OfSquares("LogDeterminant",
                    "The sign of each determinant, and the logarithm of its magnitude.",
                    "BatchDeterminant", 1, 2));
  ops.Add(OfSquares("SymmetricEigen",
                    "Ascending eigenvalues and their vectors, from the lower triangle.",
                    "BatchSymmetricEigen", 0, 2));
  ops.Add(
      {.name = "Solve", .summary = "The X with A·X = B.", .arity = 2, .expand = [](const Call& c) {
         return SolveAny(c, c[1], "none");
       }});
  ops.Add({.name = "TriangularSolve",
           .summary = "Solve for one triangle of A.",
           .arity = 2,
           .attributes = {{"lower", true}},
           .expand = [](const Call& c) {
             return SolveAny(c, c[1], c.attributes.Bool("lower") ? "lower" : "upper");
           }});
  ops.Add(
      {.name = "Inverse", .summary = "The inverse of each matrix.", .expand = [](const Call& c) {
         return SolveAny(
             c, c.builder.Add("Eye", {}, {{"size", c[0].dim(-1)}, {"dtype", c[0].dtype()}}),
             "none");
       }});
}

}  // namespace internal
}  // namespace pullback
