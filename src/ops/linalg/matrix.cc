#include "pullback/ops/matrix.h"

#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "pullback/ops/slice.h"

namespace pullback {

using internal::Apply;

Value MatMul(Operand a, Operand b, const MatMulOptions& options) {
  return Apply("MatMul", {a, b},
               {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}});
}
Value MatrixTranspose(Operand x) { return Apply("MatrixTranspose", {x}); }
Value Tril(Operand x, int64_t offset) { return Apply("Tril", {x}, {{"offset", offset}}); }
Value Triu(Operand x, int64_t offset) { return Apply("Triu", {x}, {{"offset", offset}}); }
Value Diagonal(Operand x, int64_t offset) { return Apply("Diagonal", {x}, {{"offset", offset}}); }
Value DiagonalMatrix(Operand x) { return Apply("DiagonalMatrix", {x}); }
Value Trace(Operand x) { return Apply("Trace", {x}); }

namespace internal {

namespace {

Value BatchMatMul(Value a, Value b) { return Apply("BatchMatMul", {a, b}); }

Type BatchMatMulType(const Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  Require(call.Equal(BatchOf(a), BatchOf(b)) && call.Equal(a.dim(-1), b.dim(-2)),
          "cannot multiply ", a.shape(), " by ", b.shape());
  return {SharedDType(call.operands, Domain::kNumbers), Joined(BatchOf(a), {a.dim(-2), b.dim(-1)})};
}

// A held matrix masks a derivative with each of its zeros if it is a small constant, and else with
// its rows or columns of zeros. Parameters are weights and no masks. `side` is the matrix's.
Value TimesMatrix(const Call& call, Value matrix, int side, Value derivative, bool cotangent) {
  const Value factor = cotangent ? MatrixTranspose(matrix) : matrix;
  const auto multiply = [&](Value other) {
    return side == 0 ? BatchMatMul(factor, other) : BatchMatMul(other, factor);
  };
  if (!IsMask(call, matrix) || IsWeights(matrix)) return multiply(derivative);
  const Zeros zeros = ZerosIn(matrix);
  if (zeros == Zeros::kConstant &&
      (side == 0 ? IsSmallProduct(factor, derivative) : IsSmallProduct(derivative, factor))) {
    return Sum(MulOrZero(Unsqueeze(factor, side == 0 ? -1 : -3),
                         Unsqueeze(derivative, side == 0 ? -3 : -1)),
               {{-2}});
  }
  const Primitive behind = NodeOf(BehindViews(call[1 - side])).op->primitive;
  const bool nothing_behind = behind == Primitive::kInput || IsStateful(behind);
  if (zeros == Zeros::kNone || nothing_behind) return multiply(derivative);
  const Value used = MatrixTranspose(Any(Nonzero(matrix), {{side == 0 ? -2 : -1}, true}));
  return cotangent ? ZeroElse(multiply(derivative), used, Hiding::kFactor)
                   : multiply(Hide(derivative, used, Hiding::kLaterFactor));
}

Value BatchMatMulJvp(const Call& call, const Values& t) {
  const Value left = t[0].ok() ? TimesMatrix(call, call[1], 1, t[0], false) : Value();
  return AddTerms(left, t[1].ok() ? TimesMatrix(call, call[0], 0, t[1], false) : Value());
}

Value TransposeBatchMatMul(const Call& call, Value g, int operand) {
  return TimesMatrix(call, call[1 - operand], 1 - operand, g, true);
}

// A matrix that all examples share makes one tall product of them.
Value BatchProduct(const Call& call, const Batch& batch) {
  if (call[1].rank() == 2) return MatMul(call[0], call[1]);
  if (call[0].rank() > 2) return call.Reapply(AllMapped(call, batch));
  return MatrixTranspose(MatMul(call[1], call[0], {.transpose_a = true, .transpose_b = true}));
}

Value MultiplyMatrices(const Call& call, Value a, Value b) {
  const Shape shape = {a.dim(-2), b.dim(-1)};
  if (b.rank() == 2) {  // One tall product, whose gradient for b needs no sum over the batch.
    const Value rows = ReshapeIfNeeded(a, {SizeOfAxes(a.shape(), 0, a.rank() - 1), a.dim(-1)});
    return ReshapeIfNeeded(BatchMatMul(rows, b), Joined(BatchOf(a), shape));
  }
  const Shape batch = BroadcastShapes(call, BatchOf(a), BatchOf(b));
  const auto spread = [&](Value x) {
    return BroadcastIfNeeded(x, Joined(batch, {x.dim(-2), x.dim(-1)}));
  };
  return BatchMatMul(spread(a), spread(b));
}

Value ExpandMatMul(const Call& call) {
  Require(call[0].rank() > 0 && call[1].rank() > 0, "cannot multiply ", call[0].shape(), " by ",
          call[1].shape(), "; use * for a scalar");
  const auto as_matrix = [&](Value x, int64_t missing_axis, const char* transposed) {
    if (x.rank() == 1) return Unsqueeze(x, missing_axis);
    return call.attributes.Bool(transposed) ? MatrixTranspose(x) : x;
  };
  const Value a = as_matrix(call[0], 0, "transpose_a");
  const Value b = as_matrix(call[1], 1, "transpose_b");
  Require(call.Equal(a.dim(-1), b.dim(-2)),
          "inner sizes differ: ", (call[0].rank() == 1 ? call[0] : a).shape(), " and ",
          (call[1].rank() == 1 ? call[1] : b).shape());
  Value product = MultiplyMatrices(call, a, b);
  if (call[0].rank() == 1) product = Squeeze(product, -2);
  return call[1].rank() == 1 ? Squeeze(product, -1) : product;
}

// Column minus row, in the rank of the matrices.
Value DiagonalNumbers(Builder& builder, const Shape& batch, const Dim& rows, const Dim& columns) {
  const Shape ones(batch.size(), 1);
  return Reshape(Iota(builder, columns), Joined(ones, {1, columns})) -
         Reshape(Iota(builder, rows), Joined(ones, {rows, 1}));
}

OpDef Triangle(std::string name, std::string summary, Value (*keeps)(Operand, Operand)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {{"offset", 0}},
          .expand = [keeps](const Call& call) {
            const Value x = call[0];
            const Shape batch = BatchOf(x);
            const Value diagonals = DiagonalNumbers(call.builder, batch, x.dim(-2), x.dim(-1));
            return Where(keeps(diagonals, call.attributes.Int("offset")), x, 0);
          }};
}

Value ExpandDiagonal(const Call& call) {
  const Value x = call[0];
  const Value flat = Flatten(x, std::ssize(BatchOf(x)));
  const Dim offset = call.attributes.Int("offset");
  const Dim row = MaxDim(0 - offset, 0);
  const Dim column = MaxDim(offset, 0);
  const Dim width = x.dim(-1);
  const Dim count = MaxDim(MinDim(x.dim(-2) - row, width - column), 0);
  // Narrow's step is a plain integer, so a named width takes the longer way round.
  if (width.is_known()) return Narrow(flat, -1, row * width + column, count, width.size() + 1);
  const Value step = DimValue(call.builder, width + 1, kInt64);
  const Value first = DimValue(call.builder, row * width + column, kInt64);
  return Apply("Gather", {flat, first + step * Iota(call.builder, count)}, {{"axis", -1}});
}

Value ExpandDiagonalMatrix(Value x) {
  const Value column = Unsqueeze(x, -1);
  return Where(DiagonalNumbers(*x.builder(), BatchOf(column), x.dim(-1), x.dim(-1)) == 0, column,
               0);
}

}  // namespace

void RegisterMatrix(OpRegistry& ops) {
  ops.Add({.name = "BatchMatMul",
           .summary = "The products of matrices with the same batch axes.",
           .arity = 2,
           .primitive = Primitive::kBatchMatMul,
           .infer = BatchMatMulType,
           .jvp = BatchMatMulJvp,
           .transpose = TransposeBatchMatMul,
           .batch = BatchProduct});
  ops.Add({.name = "MatMul",
           .summary = "The matrix product, with NumPy's rules for vectors and batches.",
           .arity = 2,
           .attributes = {{"transpose_a", false}, {"transpose_b", false}},
           .traits = {Trait::kProduct, Trait::kDotOfVectors},
           .expand = ExpandMatMul});
  ops.Add(Unary("MatrixTranspose", "Swaps the last two axes.",
                [](Value x) { return MoveAxis(x, -1, -2); }),
          {Trait::kRearranges});
  ops.Add(Triangle("Tril", "Zeros above a diagonal.", LessEqual));
  ops.Add(Triangle("Triu", "Zeros below a diagonal.", GreaterEqual));
  ops.Add({.name = "Diagonal",
           .summary = "A diagonal of each matrix.",
           .attributes = {{"offset", 0}},
           .expand = ExpandDiagonal});
  ops.Add(Unary("DiagonalMatrix", "Matrices with the last axis on their diagonal.",
                ExpandDiagonalMatrix));
  ops.Add(Unary("Trace", "The sum of each matrix's diagonal.",
                [](Value x) { return Sum(Diagonal(x), {.axes = {-1}}); }));
}

}  // namespace internal
}  // namespace pullback
