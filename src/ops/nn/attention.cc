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
  const auto in_full_rank = [&](Value mask) {
    return Reshape(mask, Joined(Shape(shape.size() - mask.rank(), 1), mask.shape()));
  };
  if (call.size() == 4) {
    Require(BroadcastsTo(call, call[3].shape(), shape), "the mask ", call[3].shape(),
            " does not broadcast to the scores ", shape);
    scores = call[3].dtype() == kBool ? Where(in_full_rank(call[3]), scores, kMasked)
                                      : scores + in_full_rank(call[3]);
  }
  if (call.attributes.Bool("causal")) {
    const Value allowed = Tril(Full(call.builder, {dtype, {scores.dim(-2), scores.dim(-1)}}, 1));
    scores = Where(in_full_rank(allowed) > 0, scores, kMasked);
  }
  return MatMul(Softmax(scores), call[2]);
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
