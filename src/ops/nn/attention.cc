// Embedding and attention. They are declared in ops/sequence.h.
#include <limits>

#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/index.h"
#include "pullback/ops/math.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/sequence.h"

namespace pullback {

Value Embedding(Operand table, Operand ids) { return internal::Apply("Embedding", {table, ids}); }

Value Attention(Operand queries, Operand keys, Operand values, const AttentionOptions& options) {
  internal::Operands operands = {queries, keys, values};
  if (!options.mask.is_absent()) operands.push_back(options.mask);
  internal::Attributes attributes = {{"causal", options.causal}};
  if (options.scale) attributes.Set("scale", *options.scale);
  return internal::Apply("Attention", operands, attributes);
}

namespace internal {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

Value ExpandAttention(const Call& call) {
  const DType dtype = SharedDType(call.operands.first(3), Domain::kFloats);
  for (const Value matrices : call.operands.first(3)) BatchOf(matrices);
  const Value scale = call.attributes.Has("scale")
                          ? ScalarLike(call[0], call.attributes.Float("scale"))
                          : Rsqrt(DimValue(call.builder, call[0].dim(-1), dtype));
  Value scores = MatMul(call[0] * scale, call[1], {.transpose_b = true});
  const Shape shape = scores.shape();
  Value values = call[2];
  if (call.size() == 4) {
    Require(BroadcastsTo(call, call[3].shape(), shape), "the mask ", call[3].shape(),
            " does not broadcast to the scores ", shape);
    const Value mask = InRank(call[3], scores.rank());
    const bool adds = mask.dtype() != kBool;
    const Value allowed = adds ? mask != kMasked : mask;
    scores = Where(allowed, adds ? scores + mask : scores, kMasked);
    // A weight of 0 would not hide a NaN in a value that no query may see.
    const int rank = std::max(scores.rank(), values.rank());
    values =
        Where(InRank(MatrixTranspose(Any(allowed, {{-2}, true})), rank), InRank(values, rank), 0);
  }
  if (call.attributes.Bool("causal")) {
    const Value allowed = Tril(Full(call.builder, {dtype, {scores.dim(-2), scores.dim(-1)}}, 1));
    scores = Where(InRank(allowed, scores.rank()) > 0, scores, kMasked);
  }
  return MatMul(Softmax(scores), values);
}

}  // namespace

void RegisterAttention(OpRegistry& ops) {
  ops.Add(Binary("Embedding", "The rows of a table that the ids name.", [](Value table, Value ids) {
    return Gather(table, CheckedIndices(ids, table.dim(0), "an id"));
  }));
  ops.Add(
      {.name = "Attention",
       .summary = "Softmax(scale·Q·Kᵀ)·V. A fourth input is a mask: bool, or float to be added.",
       .arity = {3, 4},
       .attributes = {{"causal", false}, {"scale", AttributeKind::kFloat, kOptional}},
       .expand = ExpandAttention});
}

}  // namespace internal
}  // namespace pullback
