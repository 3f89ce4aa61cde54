#include "train/loss_terms.h"

#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/losses.h"

namespace pullback::internal {
namespace {

bool IsTerm(const Node& node) {
  return node.attributes.Has("reduce") && node.types.size() == 1 &&
         node.attributes.Get<LossReduce>("reduce") != LossReduce::kNone && !node.origin->derivative;
}

// The unreduced loss gives only its shape, so the denominator needs no forward pass.
Value DenominatorOf(Builder& builder, const Node& node) {
  const auto reduce = node.attributes.Get<LossReduce>("reduce");
  if (reduce == LossReduce::kSum) return {};
  const Values operands = builder.ValuesOf(node.operands);
  const Value unreduced =
      builder.Add(*node.op, operands, node.attributes.With("reduce", LossReduce::kNone))[0];
  const Value weights = std::ssize(operands) > node.op->arity.least ? operands.back() : Value();
  return Cast(ReduceLossTerms(Full(builder, TypeOf(unreduced), 0), {weights, reduce}).denominator,
              kFloat64);
}

}  // namespace

std::vector<LossTerm> FindLossTerms(Value loss) {
  Builder& builder = *loss.builder();
  std::vector<bool> reached(loss.id().node + 1);
  reached.back() = true;
  Values terms;
  for (int index = loss.id().node; index >= 0; --index) {
    const Node& node = builder.nodes()[index];
    if (!reached[index]) continue;
    if (IsTerm(node)) {
      terms.emplace_back(&builder, ValueId{index});
    } else {
      for (const ValueId operand : node.operands) reached[operand.node] = true;
    }
  }
  std::vector<LossTerm> found;
  for (size_t i = 0; const Value coefficient : Grad(loss, terms)) {
    found.push_back({Cast(StopGradient(coefficient) * terms[i], kFloat64),
                     DenominatorOf(builder, NodeOf(terms[i]))});
    ++i;
  }
  return found;
}

}  // namespace pullback::internal
