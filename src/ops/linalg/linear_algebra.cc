// Each op flattens its batch axes and applies a primitive on [batch, n, n], whose name begins with
// Batch. The derivatives are stated on those.
#include "pullback/ops/linear_algebra.h"

#include "ops/families.h"
#include "ops/linalg/factorizations.h"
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
  return {SumEach(MulOrZero(t[0], Apply("BatchCofactors", {call[0]}))), Value(),
          SumEach(MulOrZero(t[0], T(Inverse(call[0]))))};
}

// From C = det(A)·A⁻ᵀ.
Value CofactorJvp(const Call& call, const Values& t) {
  const Value cofactors = call.result();
  const Value inverse = T(Inverse(call[0]));
  return AsMatrices(SumEach(t[0] * cofactors)) * inverse -
         MatMul(MatMul(cofactors, T(t[0])), inverse);
}

Values EigenJvp(const Call& call, const Values& t) {
  const Value values = call.results[0];
  const Value vectors = call.results[1];
  const Value rotated = MatMul(T(vectors), MatMul(Mirrored(t[0]), vectors));
  const Value inverse_gaps = 1 / (Unsqueeze(values, 1) - Unsqueeze(values, 2));
  return {Diagonal(rotated),
          MatMul(vectors, MulOrZero(rotated, Tril(inverse_gaps, -1) + Triu(inverse_gaps, 1)))};
}

OpDef Batched(std::string name, std::string summary, HostKernel kernel,
              decltype(OpDef::infer) infer, JvpRule jvp) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .primitive = Primitive::kHostKernel,
          .infer = std::move(infer),
          .kernel = std::move(kernel),
          .jvp = std::move(jvp),
          .batch = BatchRows,
          .kernel_allocates = FactorizationAllocates};
}

void RegisterPrimitives(OpRegistry& ops) {
  ops.Add(Batched("BatchCholesky", "Cholesky of [batch, n, n].", CholeskyKernel(), SquareType,
                  CholeskyJvp));
  ops.Add(Batched("BatchCofactors",
                  "The cofactors of [batch, n, n], which are the determinant's gradient.",
                  CofactorKernel(), SquareType, CofactorJvp));
  ops.Add(Batched(
      "BatchDeterminant", "The determinants of [batch, n, n], their signs and their logarithms.",
      DeterminantKernel(),
      [](const Call& c) { return Types(3, Type{SquareType(c).dtype, {c[0].dim(0)}}); },
      DeterminantJvp));
  ops.Add(Batched(
      "BatchSymmetricEigen", "SymmetricEigen of [batch, n, n].", SymmetricEigenKernel(),
      [](const Call& c) {
        const Type square = SquareType(c);
        return Types{{square.dtype, Replaced(square.shape, 2, {})}, square};
      },
      EigenJvp));
  OpDef solve = Batched("BatchSolve",
                        "Solves [batch, n, n], or its lower or upper triangle, for [batch, n, k].",
                        SolveKernel(), SolvedType, SolveJvp);
  solve.arity = 2;
  solve.attributes = {{"triangle", std::string("none")}};
  solve.vjp = SolveVjp;
  ops.Add(std::move(solve));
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
