#include "ops/nn/loss_reduction.h"

#include <limits>

#include "ops/families.h"

namespace pullback {

Value ReduceLoss(Operand unreduced, const LossOptions& options) {
  return internal::ApplyLoss("ReduceLoss", {unreduced}, options);
}

LossFraction ReduceLossTerms(Operand unreduced, const LossOptions& options) {
  internal::Operands operands = {unreduced};
  if (!options.weights.is_absent()) operands.push_back(options.weights);
  const Values terms =
      internal::Apply("ReduceLossTerms", 2, operands, {{"reduce", options.reduce}});
  return {terms[0], terms[1]};
}

namespace internal {
namespace {

// Σ over the broadcast of `per_weight` to `shape`, without making that broadcast.
Value SumAsBroadcast(Value per_weight, const Shape& shape) {
  Dim repeats = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (per_weight.rank() == 0 || per_weight.shape()[axis] == 1) repeats = repeats * shape[axis];
  }
  return Sum(per_weight) * DimValue(*per_weight.builder(), repeats, per_weight.dtype());
}

LossFraction Terms(const Call& call, const Unreduced& unreduced, size_t weights_operand) {
  const auto [loss, counted] = unreduced;
  RequireDomain(loss, Domain::kFloats);
  const Value one = ScalarLike(loss, 1);
  const bool has_weights = call.size() > weights_operand;
  Value weights = has_weights ? call[weights_operand] : one;
  Require(weights.rank() == 0 ||
              (weights.rank() == loss.rank() && BroadcastsTo(call, weights.shape(), loss.shape())),
          "the weights ", weights.shape(),
          " must be a scalar, or have the rank of the unreduced loss ", loss.shape(),
          " and broadcast to it");
  const Value weighted = has_weights ? MulOrZero(weights, loss) : loss;
  if (counted.ok()) weights = Where(counted, weights, 0);
  switch (call.attributes.Get<LossReduce>("reduce")) {
    case LossReduce::kNone: return {weighted, one};
    case LossReduce::kSum: return {Sum(weighted), one};
    case LossReduce::kMeanByWeight: return {Sum(weighted), SumAsBroadcast(weights, loss.shape())};
    default: return {Sum(weighted), SumAsBroadcast(Cast(weights != 0, loss.dtype()), loss.shape())};
  }
}

}  // namespace

Value ApplyLoss(std::string_view op, Operands operands, const LossOptions& options,
                const Attributes& attributes) {
  if (!options.weights.is_absent()) operands.push_back(options.weights);
  return Apply(op, operands, attributes.With("reduce", options.reduce));
}

OpDef Loss(std::string name, std::string summary, int arity, std::vector<AttributeSpec> attributes,
           std::function<Unreduced(const Call&)> unreduced) {
  attributes.emplace_back("reduce", LossOptions().reduce);
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = {arity, arity + 1},
          .attributes = std::move(attributes),
          .expand = [arity, unreduced = std::move(unreduced)](const Call& call) {
            const auto [numerator, denominator] = Terms(call, unreduced(call), arity);
            // A choice of the result would have to be applied to every gradient.
            return numerator /
                   Where(denominator == 0, std::numeric_limits<double>::infinity(), denominator);
          }};
}

void RegisterLossReduction(OpRegistry& ops) {
  OpDef op = Loss("ReduceLoss", "Weights and reduces an elementwise loss.", 1, {},
                  [](const Call& c) { return c[0]; });
  ops.Add(op, {Trait::kScalesFirst});
  op.name = "ReduceLossTerms";
  op.summary = "The numerator and the denominator of ReduceLoss.";
  op.expand = [](const Call& call) {
    const auto [numerator, denominator] = Terms(call, call[0], 1);
    return Values{numerator, denominator};
  };
  ops.Add(std::move(op));
}

}  // namespace internal
}  // namespace pullback
