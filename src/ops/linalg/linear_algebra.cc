// Each op flattens its batch axes and applies a primitive on [batch, n, n], whose name begins with
// Batch. The derivatives are stated on those.
#include "pullback/ops/linear_algebra.h"

#include "ops/families.h"
#include "ops/linalg/factorizations.h"
#include "ops/linalg/small_factorizations.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"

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

Value T(Value matrices) { return MatrixTranspose(matrices); }
Value SumEach(Value matrices) { return Sum(matrices, {.axes = {1, 2}}); }
Value AsMatrices(Value scalars) { return Reshape(scalars, {scalars.dim(0), 1, 1}); }
// The symmetric matrix that a lower triangle stands for.
Value Mirrored(Value a) { return Tril(a) + T(Tril(a, -1)); }

Value BatchSolve(Value a, Value b, const std::string& triangle) {
  return Apply("BatchSolve", {a, b}, {{"triangle", triangle}});
}

// Requires [batch, n, n], and returns that type.
Type SquareType(const Call& call) {
  const Value a = call[0];
  Require(a.rank() == 3 && call.Equal(a.dim(1), a.dim(2)), "needs [batch, n, n], not ", a.shape());
  return {SharedDType(call.operands, Domain::kFloats), a.shape()};
}

Type SolvedType(const Call& call) {
  const auto& triangle = call.attributes.Get<std::string>("triangle");
  Require(triangle == "none" || triangle == "lower" || triangle == "upper",
          "the triangle must be none, lower or upper");
  Require(call[1].rank() == 3 &&
              call.Equal(Replaced(SquareType(call).shape, 2, {}), Replaced(call[1].shape(), 2, {})),
          "cannot solve ", call[0].shape(), " for ", call[1].shape());
  return TypeOf(call[1]);
}

// dL = L·Φ(L⁻¹·dA·L⁻ᵀ), where Φ takes the lower triangle with half the diagonal.
Value CholeskyJvp(const Call& call, const Values& tangents) {
  const Value l = call.result();
  const Value inner = BatchSolve(l, T(BatchSolve(l, Mirrored(tangents[0]), "lower")), "lower");
  return MatMul(l, 0.5 * (Tril(inner) + Tril(inner, -1)));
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

// The difference below which two numbers of size 1 leave too few digits to divide by.
double LeastGap(DType dtype) { return dtype == kFloat32 ? 0x1p-15 : 0x1p-30; }

// 1 where `holds`, and else NaN, for which check_finite blames this node.
Value NanUnless(Value holds, DType dtype) {
  const Value one = Cast(holds, dtype);
  return one / one;
}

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
  const Value a = Copy(call[0]);
  const Value slope = CofactorSlopeByInverse(a, call[1]);
  return AddTerms(of_direction, call.differentiator->push_forward({slope}, {a}, {t[0]})[0]);
}

// A Hessian is its own transpose.
Values CofactorSlopeVjp(const Call& call, const Values& g, const std::vector<bool>& wanted) {
  const Value for_direction = CofactorSlope(call[0], g[0]);
  if (!wanted[0]) return {Value(), for_direction};
  const Value a = Copy(call[0]);
  return {call.differentiator->pull_back({CofactorSlopeByInverse(a, call[1])}, {a}, g)[0],
          for_direction};
}

// The vectors turn at a rate of 1 / gap. Where rounding has made the gap, they have no derivative.
Values EigenJvp(const Call& call, const Values& t) {
  const Value values = call.results[0];
  const Value vectors = call.results[1];
  const Value rotated = MatMul(T(vectors), MatMul(Mirrored(t[0]), vectors));
  const Value gaps = Unsqueeze(values, 1) - Unsqueeze(values, 2);
  const Value sizes = Abs(values);
  // The solver's own error is relative to the largest value, and that of float64.
  const Value least = LeastGap(values.dtype()) * Maximum(Unsqueeze(sizes, 1), Unsqueeze(sizes, 2)) +
                      0x1p-44 * AsMatrices(Max(sizes, {{1}}));
  const Value turns = rotated * (NanUnless(Abs(gaps) > least, values.dtype()) / gaps);
  const Value place = Iota(call.builder, values.dim(1));
  const Value apart = InRank(Unsqueeze(place, 0) != Unsqueeze(place, 1), 3);
  return {Diagonal(rotated), MatMul(vectors, Where(apart, turns, 0))};
}

OpDef Batched(std::string name, std::string summary, HostKernel kernel,
              decltype(OpDef::infer) infer, JvpRule jvp,
              decltype(OpDef::expand_small) expand_small = nullptr) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .primitive = Primitive::kHostKernel,
          .infer = std::move(infer),
          .kernel = std::move(kernel),
          .jvp = std::move(jvp),
          .batch = BatchRows,
          .kernel_allocates = FactorizationAllocates,
          .expand_small = expand_small};
}

void RegisterPrimitives(OpRegistry& ops) {
  ops.Add(Batched("BatchCholesky", "Cholesky of [batch, n, n].", CholeskyKernel(), SquareType,
                  CholeskyJvp, SmallCholesky));
  ops.Add(Batched("BatchCofactors",
                  "The cofactors of [batch, n, n], which are the determinant's gradient.",
                  CofactorKernel(), SquareType, CofactorJvp, SmallCofactors));
  ops.Add(Batched(
      "BatchDeterminant", "The determinants of [batch, n, n], their signs and their logarithms.",
      DeterminantKernel(),
      [](const Call& c) { return Types(3, Type{SquareType(c).dtype, {c[0].dim(0)}}); },
      DeterminantJvp, SmallDeterminant));
  ops.Add(Batched(
      "BatchSymmetricEigen", "SymmetricEigen of [batch, n, n].", SymmetricEigenKernel(),
      [](const Call& c) {
        const Type square = SquareType(c);
        return Types{{square.dtype, Replaced(square.shape, 2, {})}, square};
      },
      EigenJvp));
  OpDef solve = Batched("BatchSolve",
                        "Solves [batch, n, n], or its lower or upper triangle, for [batch, n, k].",
                        SolveKernel(), SolvedType, SolveJvp, SmallSolve);
  solve.arity = 2;
  solve.attributes = {{"triangle", std::string("none")}};
  solve.vjp = SolveVjp;
  ops.Add(std::move(solve), {Trait::kMixesColumns});
  OpDef slope = Batched(
      "BatchCofactorSlope", "How the cofactors of [batch, n, n] change along a second input.",
      CofactorSlopeKernel(),
      [](const Call& c) {
        Require(c.Equal(c[0].shape(), c[1].shape()), "shapes differ: ", c[0].shape(), " and ",
                c[1].shape());
        return SquareType(c);
      },
      CofactorSlopeJvp);
  slope.arity = 2;
  slope.vjp = CofactorSlopeVjp;
  ops.Add(std::move(slope), {Trait::kMixesMatrices});
}

Value Flattened(Value matrices, const Shape& batch) {
  const Shape matrix = {matrices.dim(-2), matrices.dim(-1)};
  return Reshape(BroadcastIfNeeded(matrices, Joined(batch, matrix)),
                 Joined({ElementCount(batch)}, matrix));
}

Value Restored(Value flat, const Shape& batch) {
  return Reshape(flat, Replaced(flat.shape(), 0, batch));
}

Shape SquareBatch(const Call& call) {
  Shape batch = BatchOf(call[0]);
  Require(call.Equal(call[0].dim(-2), call[0].dim(-1)), "needs square matrices, not ",
          call[0].shape());
  return batch;
}

// `count` results of the primitive, from `first` on.
OpDef OverBatch(std::string name, std::string summary, const char* primitive, size_t first,
                size_t count) {
  return {.name = std::move(name), .summary = std::move(summary), .expand = [=](const Call& call) {
            const Shape batch = SquareBatch(call);
            const Values all = Apply(primitive, 0, {Flattened(call[0], batch)});
            Values results;
            for (const Value flat : std::span(all).subspan(first, count)) {
              results.push_back(Restored(flat, batch));
            }
            return results;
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
  ops.Add(OverBatch("Cholesky",
                    "The lower triangular L with L·Lᵀ = A, from the lower triangle of A.",
                    "BatchCholesky", 0, 1));
  ops.Add(OverBatch("Determinant", "The determinant of each matrix.", "BatchDeterminant", 0, 1));
  ops.Add(OverBatch("LogDeterminant",
                    "The sign of each determinant, and the logarithm of its magnitude.",
                    "BatchDeterminant", 1, 2));
  ops.Add(OverBatch("SymmetricEigen",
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
