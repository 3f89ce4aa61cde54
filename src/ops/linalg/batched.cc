#include "ops/linalg/batched.h"

namespace pullback::internal {

Value AsMatrices(Value scalars) { return Reshape(scalars, {scalars.dim(0), 1, 1}); }

Value BatchSolve(Value a, Value b, const std::string& triangle) {
  return Apply("BatchSolve", {a, b}, {{"triangle", triangle}});
}

Value NanUnless(Value holds, DType dtype) {
  const Value one = Cast(holds, dtype);
  return one / one;
}

double LeastGap(DType dtype) { return dtype == kFloat32 ? 0x1p-15 : 0x1p-30; }

Value ReciprocalGaps(Value values) {
  const Value gaps = Unsqueeze(values, 1) - Unsqueeze(values, 2);
  const Value sizes = Abs(values);
  const Value least = LeastGap(values.dtype()) * Maximum(Unsqueeze(sizes, 1), Unsqueeze(sizes, 2)) +
                      kFactorizationError * AsMatrices(Max(sizes, {{1}}));
  return NanUnless(Abs(gaps) > least, values.dtype()) / gaps;
}

Value OffDiagonal(Value matrices) {
  const Value place = Iota(*matrices.builder(), matrices.dim(1));
  return Where(InRank(Unsqueeze(place, 0) != Unsqueeze(place, 1), 3), matrices, 0);
}

Type SquareType(const Call& call) {
  const Value a = call[0];
  Require(a.rank() == 3 && call.Equal(a.dim(1), a.dim(2)), "needs [batch, n, n], not ", a.shape());
  for (const Value other : call.operands.subspan(1)) {
    Require(call.Equal(a.shape(), other.shape()), "shapes differ: ", a.shape(), " and ",
            other.shape());
  }
  return {SharedDType(call.operands, Domain::kFloats), a.shape()};
}

OpDef Batched(std::string name, std::string summary, dense::Algorithm algorithm,
              decltype(OpDef::infer) infer, JvpRule jvp) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .primitive = Primitive::kHostKernel,
          .infer = std::move(infer),
          .kernel = dense::Kernel(algorithm),
          .jvp = std::move(jvp),
          .batch = BatchRows};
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

Values OverBatch(const Call& call, const Shape& batch, std::string_view primitive,
                 const Attributes& attributes) {
  Values results = Apply(primitive, 0, {Flattened(call[0], batch)}, attributes);
  for (Value& result : results) result = Restored(result, batch);
  return results;
}

}  // namespace pullback::internal
