// Embedding and attention. They are declared in ops/sequence.h.
#include <limits>

#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/nn/blocked_attention.h"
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

// The operands of Attention, or those of AttentionGrad but for the cotangent.
class Heads {
 public:
  Heads(const Call& call, std::span<const Value> arrays, Value mask)
      : call_(call),
        a_{.keys = arrays[1], .values = arrays[2], .causal = call.attributes.Bool("causal")} {
    const DType dtype = SharedDType(arrays, Domain::kFloats);
    const Shape of_scores = BroadcastShapes(call, BatchOf(arrays[0]), BatchOf(a_.keys));
    a_.batch = BroadcastShapes(call, of_scores, BatchOf(a_.values));
    Require(call.Equal(arrays[0].dim(-1), a_.keys.dim(-1)), "the queries ", arrays[0].shape(),
            " and the keys ", a_.keys.shape(), " must have one depth");
    Require(call.Equal(a_.keys.dim(-2), a_.values.dim(-2)), "the keys ", a_.keys.shape(),
            " and the values ", a_.values.shape(), " must have as many positions");
    scale_ = call.attributes.Has("scale") ? ScalarLike(arrays[0], call.attributes.Float("scale"))
                                          : Rsqrt(DimValue(call.builder, arrays[0].dim(-1), dtype));
    a_.queries = InRank(arrays[0], rank()) * scale_;
    a_.keys = InRank(a_.keys, rank());
    a_.values = InRank(a_.values, rank());
    if (!mask.ok()) return;
    const Shape scores = Joined(of_scores, {arrays[0].dim(-2), a_.keys.dim(-2)});
    Require(BroadcastsTo(call, mask.shape(), scores), "the mask ", mask.shape(),
            " does not broadcast to the scores ", scores);
    mask_ = InRank(mask, rank());
    a_.bias = mask_.dtype() == kBool ? Where(mask_, ScalarLike(scale_, 0), kMasked) : mask_;
    SharedDType(std::array{scale_, a_.bias});
    // A weight of 0 would not hide a NaN in a key or value that no query may see.
    a_.keys = WhereSeen(a_.keys);
    a_.values = WhereSeen(a_.values);
  }

  Shape ResultShape() const { return Joined(a_.batch, {a_.queries.dim(-2), a_.values.dim(-1)}); }

  Value Outputs() const {
    return GoesInBlocks() ? AttendInBlocks(a_) : MatMul(Weights(a_.queries), a_.values);
  }

  // Each has the shape of the whole batch.
  Values Cotangents(Value cotangent) const {
    Values all = GoesInBlocks() ? AttendInBlocksGrad(a_, cotangent) : PlainCotangents(cotangent);
    all[0] = all[0] * scale_;
    return all;
  }

  // For an array with a row for each key.
  Value WhereSeen(Value rows) const {
    return mask_.ok() ? Where(MatrixTranspose(Any(Allowed(), {{-2}, true})), rows, 0) : rows;
  }

 private:
  int64_t rank() const { return std::ssize(a_.batch) + 2; }
  Value Allowed() const { return mask_.dtype() == kBool ? mask_ : mask_ != kMasked; }

  bool GoesInBlocks() const {
    return call_.builder.context.for_the_cpu && HasManyScores(a_.queries, a_.keys) &&
           ElementCount(ResultShape()) != 0 && a_.keys.dim(-1) != 0;
  }

  Value Weights(Value queries) const {
    Value scores = MatMul(queries, a_.keys, {.transpose_b = true});
    if (mask_.ok()) {
      scores = Where(Allowed(), mask_.dtype() == kBool ? scores : scores + mask_, kMasked);
    }
    if (a_.causal) {
      const Value allowed =
          Tril(Full(call_.builder, {scores.dtype(), {scores.dim(-2), scores.dim(-1)}}, 1));
      scores = Where(InRank(allowed, rank()) > 0, scores, kMasked);
    }
    return Softmax(scores);
  }

  Values PlainCotangents(Value g) const {
    const auto if_used = [used = Nonzero(Sum(Abs(g), {{-1}, true}))](Value rows) {
      return Hide(rows, used, Hiding::kLaterFactor);
    };
    // Many weights are computed again, once the cotangent is there, and not kept.
    const Value weights = if_used(
        Weights(HasManyScores(a_.queries, a_.keys) ? Apply("After", {a_.queries, g}) : a_.queries));
    const Value weighted = weights * MatMul(g, a_.values, {.transpose_b = true});
    const Value by_scores = weighted - Sum(weighted, {{-1}, true}) * weights;
    // A query that sees a NaN key has NaN weights, so the key itself is not needed to tell.
    return {MatMul(by_scores, Where(IsNan(a_.keys), 0, a_.keys)),
            MatMul(by_scores, if_used(a_.queries), {.transpose_a = true}),
            MatMul(weights, g, {.transpose_a = true})};
  }

  const Call& call_;
  Attending a_;
  Value scale_;
  Value mask_;
};

Heads AttentionOf(const Call& call, std::span<const Value> operands) {
  return {call, operands.first(3), operands.size() == 4 ? operands[3] : Value()};
}

Values ExpandAttentionGrad(const Call& call) {
  const Heads attention(call, call.operands.first(4), call.size() == 5 ? call[4] : Value());
  Require(call.Equal(call[3].shape(), attention.ResultShape()), "the cotangent must be ",
          attention.ResultShape(), ", not ", call[3].shape());
  return attention.Cotangents(call[3]);
}

// Few scores, and a mask with a gradient of its own, go by the derivative of the formula.
Values AttentionVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  Values operands(call.operands.begin(), call.operands.end());
  const bool mask_moves = call.size() == 4 && wanted[3];
  if (HasManyScores(call[0], call[1]) && !mask_moves) {
    const Heads attention = AttentionOf(call, call.operands);
    operands.insert(operands.begin() + 3, cotangents[0]);
    Values all =
        call.builder.Add(call.builder.ops()->At("AttentionGrad"), operands, call.attributes);
    all = {all[0], attention.WhereSeen(all[1]), attention.WhereSeen(all[2])};
    all.resize(call.size());
    return all;
  }
  Values sources(call.size());
  Value outputs;
  {
    const Override as_the_node(call.builder.context.origin, NodeOf(call.result()).origin);
    for (size_t i = 0; i < call.size(); ++i) {
      if (wanted[i]) sources[i] = operands[i] = Copy(call[i]);
    }
    outputs = AttentionOf(call, operands).Outputs();
  }
  const auto pull =
      call.motion->linear ? call.differentiator->transpose : call.differentiator->pull_back;
  return pull({outputs}, sources, cotangents);
}

// The examples are one more axis of the batch. The queries must have it, and so must a cotangent.
Values BatchAttention(const Call& call, const Batch& batch) {
  const bool backward = call.op.Has(Trait::kPullsBackAttention);
  const auto needs_axis = [&](size_t i) { return i == 0 || (i == 3 && backward); };
  return call.builder.Add(call.op, WithAxisOfExamples(call, batch, needs_axis), call.attributes);
}

}  // namespace

void RegisterAttention(OpRegistry& ops) {
  ops.Add(Binary("Embedding", "The rows of a table that the ids name.", [](Value table, Value ids) {
    return Gather(table, CheckedIndices(ids, table.dim(0), "an id"));
  }));
  const std::vector<AttributeSpec> attributes = {{"causal", false},
                                                 {"scale", AttributeKind::kFloat, kOptional}};
  ops.Add(
      {.name = "Attention",
       .summary = "Softmax(scale·Q·Kᵀ)·V. A fourth input is a mask: bool, or float to be added.",
       .arity = {3, 4},
       .attributes = attributes,
       .expand = [](const Call& call) { return AttentionOf(call, call.operands).Outputs(); },
       .vjp = AttentionVjp,
       .batch = BatchAttention});
  ops.Add({.name = "AttentionGrad",
           .summary = "The cotangents of Q, K and V, in the whole batch, from those three, the "
                      "cotangent of their Attention, and its mask.",
           .arity = {4, 5},
           .attributes = attributes,
           .traits = {Trait::kPullsBackAttention},
           .expand = ExpandAttentionGrad,
           .batch = BatchAttention});
}

}  // namespace internal
}  // namespace pullback
