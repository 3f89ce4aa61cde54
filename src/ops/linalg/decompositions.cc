#include "pullback/ops/decompositions.h"

#include <cmath>

#include "ops/linalg/batched.h"
#include "pullback/ops/slice.h"

namespace pullback {

using internal::Apply;

namespace {

internal::Attributes AttributesOf(const RankOptions& options) {
  if (!options.tolerance) return {};
  return {{"tolerance", *options.tolerance}};
}

}  // namespace

QrFactors Qr(Operand a) {
  const Values results = Apply("Qr", 2, {a});
  return {results[0], results[1]};
}
SingularSystem Svd(Operand a) {
  const Values results = Apply("Svd", 3, {a});
  return {results[0], results[1], results[2]};
}
Value PseudoInverse(Operand a, const RankOptions& options) {
  return Apply("PseudoInverse", {a}, AttributesOf(options));
}
Value LeastSquares(Operand a, Operand b, const RankOptions& options) {
  return Apply("LeastSquares", {a, b}, AttributesOf(options));
}

namespace internal {
namespace {

Dim ShorterSide(Value a) {
  return a.dim(-2) == a.dim(-1) ? a.dim(-1) : MinDim(a.dim(-2), a.dim(-1));
}
// With named dimensions both can hold.
bool MayBeTall(Value a) { return a.dim(-2) != ShorterSide(a); }
bool MayBeWide(Value a) { return a.dim(-1) != ShorterSide(a); }

// The type with these sizes after the batch.
Type ResultType(const Call& call, const Shape& item) {
  return {SharedDType(call.operands, Domain::kFloats), Joined({call[0].dim(0)}, item)};
}

Value RectanglesOf(const Call& call) {
  Require(call[0].rank() == 3, "needs [batch, m, n], not ", call[0].shape());
  return call[0];
}

Types QrTypes(const Call& call) {
  const Value a = RectanglesOf(call);
  const Dim k = ShorterSide(a);
  return {ResultType(call, {a.dim(1), k}), ResultType(call, {k, a.dim(2)})};
}

Types SvdTypes(const Call& call) {
  const Value a = RectanglesOf(call);
  const Dim k = ShorterSide(a);
  return {ResultType(call, {a.dim(1), k}), ResultType(call, {k}), ResultType(call, {a.dim(2), k})};
}

// Qᵀ·dA·R⁻¹ is the sum of a skew matrix, which turns Q, and of an upper triangle, which moves R.
// Where a column lies in the span of those before it, only rounding has chosen Q.
Values QrJvp(const Call& call, const Values& t) {
  const Value q = call.results[0];
  const Value r = call.results[1];
  const auto square_part = [&](Value x) { return Narrow(x, 2, 0, q.dim(2)); };
  const Value triangle = square_part(r);
  const Value independent =
      All(Diagonal(triangle) > kFactorizationError * Max(Abs(triangle), {{1}}), {{1}});
  const Value moved = square_part(t[0]) * AsMatrices(NanUnless(independent, q.dtype()));
  const Value divided = T(BatchSolve(T(triangle), T(moved), "lower"));
  const Value inner = MatMul(T(q), divided);
  const Value skew = Tril(inner, -1) - T(Tril(inner, -1));
  const Value upper = Triu(inner) + T(Tril(inner, -1));
  return {divided - MatMul(q, upper),
          Triu(MayBeWide(r) ? MatMul(T(q), t[0]) - MatMul(skew, r) : MatMul(upper, r))};
}

// Of Uᵀ·dA·V, the symmetric part turns U and V together and the skew part against each other. What
// lies outside their spans tilts them. At a singular value of 0 its vectors can jump.
Values SvdJvp(const Call& call, const Values& t) {
  const Value u = call.results[0];
  const Value values = call.results[1];
  const Value v = call.results[2];
  const Value along_v = MatMul(t[0], v);
  const Value rotated = MatMul(T(u), along_v);
  const Value row = Unsqueeze(values, 1);
  const Value together = (rotated + T(rotated)) * (0.5 * ReciprocalGaps(values));
  const Value against = (rotated - T(rotated)) * (0.5 / (row + Unsqueeze(values, 2)));
  const Value nonzero = NanUnless(row > kFactorizationError * Max(row, {{2}, true}), u.dtype());
  Value of_u = MatMul(u, OffDiagonal(together + against));
  Value of_v = MatMul(v, OffDiagonal(together - against));
  if (MayBeTall(call[0])) of_u = of_u + (along_v - MatMul(u, rotated)) / row;
  if (MayBeWide(call[0])) of_v = of_v + (MatMul(T(t[0]), u) - MatMul(v, T(rotated))) / row;
  return {of_u * nonzero, Diagonal(rotated), MayBeWide(call[0]) ? of_v * nonzero : of_v};
}

Value ExpandPseudoInverse(const Call& call) {
  const Value a = call[0];
  const auto [u, values, v] = Svd(a);
  const double epsilon = a.dtype() == kFloat32 ? 0x1p-23 : 0x1p-52;
  const bool given = call.attributes.Has("tolerance");
  Require(!given || call.attributes.Float("tolerance") >= 0, "the tolerance must not be negative");
  const Value tolerance =
      given ? ScalarLike(a, call.attributes.Float("tolerance"))
            : epsilon * DimValue(call.builder, MaxDim(a.dim(-2), a.dim(-1)), a.dtype());
  const Value dropped = values <= tolerance * Max(values, {{-1}, true});
  return MatMul(v * Unsqueeze(Where(dropped, 0, 1 / values), -2), T(u));
}

// Golub and Pereyra's formula, which needs no gaps between the singular values. The products go in
// the order that keeps them small. Below full rank the result jumps, and has no derivative.
Value PseudoInverseJvp(const Call& call, const Values& t) {
  const Value a = call[0];
  const Value p = call.result();
  const Value rank = Sum(p * T(a), {{-2, -1}, true});
  const Value is_full = rank + 0.5 > DimValue(call.builder, ShorterSide(a), a.dtype());
  const Value moved = t[0] * NanUnless(is_full, a.dtype());
  Value slope = MayBeTall(a) ? -MatMul(MatMul(p, moved), p) : -MatMul(p, MatMul(moved, p));
  if (MayBeTall(a)) {
    const Value x = MatMul(MatMul(p, T(p)), T(moved));
    slope = slope + (x - MatMul(MatMul(x, a), p));
  }
  if (MayBeWide(a)) {
    const Value y =
        MayBeTall(a) ? MatMul(T(MatMul(p, moved)), p) : MatMul(T(moved), MatMul(T(p), p));
    slope = slope + (y - (MayBeTall(a) ? MatMul(MatMul(p, a), y) : MatMul(p, MatMul(a, y))));
  }
  return slope;
}

Value ExpandLeastSquares(const Call& call) {
  const Value b = call[1];
  const Value inverse = Apply("PseudoInverse", {call[0]}, call.attributes);
  Require(b.rank() > 0 && call.Equal(call[0].dim(-2), b.dim(b.rank() == 1 ? 0 : -2)),
          "cannot solve ", call[0].shape(), " for ", b.shape());
  return MatMul(inverse, b);
}

}  // namespace

void RegisterDecompositions(OpRegistry& ops) {
  ops.Add(Batched("BatchQr", "Qr of [batch, m, n].", dense::Qr, QrTypes, QrJvp));
  ops.Add(Batched("BatchSvd", "Svd of [batch, m, n].", dense::Svd, SvdTypes, SvdJvp));
  ops.Add({.name = "Qr",
           .summary = "Q with orthonormal columns and the upper triangle R, with Q·R = A.",
           .expand = [](const Call& c) { return OverBatch(c, BatchOf(c[0]), "BatchQr"); }});
  ops.Add({.name = "Svd",
           .summary = "U, the descending singular values s, and V, with U·diag(s)·Vᵀ = A.",
           .expand = [](const Call& c) { return OverBatch(c, BatchOf(c[0]), "BatchSvd"); }});
  const AttributeSpec tolerance = {"tolerance", AttributeKind::kFloat, kOptional};
  ops.Add({.name = "PseudoInverse",
           .summary = "The Moore-Penrose inverse of each matrix.",
           .attributes = {tolerance},
           .expand = ExpandPseudoInverse,
           .jvp = PseudoInverseJvp,
           .batch = [](const Call& c, const Batch&) { return c.Reapply({c[0]}); }});
  ops.Add({.name = "LeastSquares",
           .summary = "The shortest X among those with the least ‖A·X − B‖.",
           .arity = 2,
           .attributes = {tolerance},
           .expand = ExpandLeastSquares});
}

}  // namespace internal
}  // namespace pullback
