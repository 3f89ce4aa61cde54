#include "autodiff/selection.h"

#include <algorithm>
#include <numeric>

#include "ops/control/subgraphs.h"
#include "ops/provenance.h"

namespace pullback::internal {
namespace {

bool IsPrimal(const Masked& x) { return x.kind == Masked::kPrimal; }

bool HasRemarks(const Node& node) {
  return HoldsWithin(node, [](const Node& n) { return IsRemark(*n.op); });
}

// The masks stay apart, each of its own shape, and in training the compiler drops the flat ones.
void AddPooledMasks(Masked& x, const Masked& from, Value pools) {
  Ints within_channel(x.value.rank() - 1);
  std::iota(within_channel.begin(), within_channel.end(), 0);
  for (Mask mask : from.masks) {
    if (mask.VariesAlong(within_channel)) {
      const Value own = mask.Condition();
      const bool is_flat = mask.hiding == Hiding::kFlat;
      mask.bools = own | (is_flat ? pools : pools & Any(own, {within_channel, true}));
      mask.negated = false;
    }
    mask.behind = Behind::kZeroIfFinite;
    x.Add(mask);
  }
}

Masked ThroughRemark(const MaskedCall& call) {
  const OpDef* op = call.node.op;
  if (op == &OpOf(Remark::kNothing)) return Masked::Nothing(call.builder, call.type());
  Masked x = call.operands[0];
  if (op == &OpOf(Remark::kUnread)) {
    for (const Mask& mask : call.operands[1].masks) {
      if (mask.hiding == Hiding::kFlat || mask.IsUniform()) continue;
      x.value = Hide(x.value, mask.Condition(),
                     mask.hiding == Hiding::kChoice ? mask.hiding : Hiding::kLaterFactor);
    }
  } else if (op == &OpOf(Remark::kAccounted)) {
    x.Extract([](const Mask& mask) { return !mask.IsUniform(); });
  } else if (op == &OpOf(Remark::kPooled)) {
    if (x.kind == Masked::kSome) AddPooledMasks(x, call.operands[1], call.operands[2].value);
  } else if (x.kind == Masked::kSome) {
    x.Add(Mask::Of(call.operands[1].value, call.rank(), HidingOf(call.node.attributes),
                   Behind::kZero));
  }
  return x;
}

MaskedValues ThroughExpansion(const MaskedCall& call) {
  std::vector<Type> types;
  for (const Masked& operand : call.operands) types.push_back(TypeOf(operand.value));
  const Closure expansion = Trace(call.builder, types, [&](const Values& operands) -> Values {
    return call.node.op->expand({call.builder, *call.node.op, operands, call.node.attributes});
  });
  return ReplayMasked(call.builder, call.mode, *expansion.function, call.operands);
}

MaskedValues ThroughNode(const MaskedCall& call) {
  const OpDef& op = *call.node.op;
  if (IsRemark(op)) return {ThroughRemark(call)};
  const bool primal = std::ranges::all_of(call.operands, IsPrimal) && !HasRemarks(call.node);
  if (!primal) {
    if (op.primitive == Primitive::kScan) return ThroughScan(call);
    if (op.primitive == Primitive::kWhile) return ThroughWhile(call);
    if (op.primitive == Primitive::kCond) return ThroughCond(call);
    if (op.Has(Trait::kPullsBackAttention)) return ThroughAttentionGrad(call);
    if (std::optional<Masked> result = ThroughLinearOp(call)) return {*std::move(result)};
    if (op.expand && !op.jvp && !op.vjp) return ThroughExpansion(call);
  }
  // A rule of the user's may do anything with a derivative. All of what it gives is selected.
  Values operands;
  for (const Masked& operand : call.operands) operands.push_back(operand.Plain());
  MaskedValues results;
  for (const Value result : call.Reapply(operands)) {
    results.push_back(
        {result, primal || !IsFloat(result.dtype()) ? Masked::kPrimal : Masked::kSome});
  }
  return results;
}

Masked Seed(Value seed) {
  Masked masked = {seed, Masked::kSome};
  if (ZerosIn(seed) != Zeros::kNone) masked.Add(Mask::OfFactor(seed, seed.rank()));
  return masked;
}

}  // namespace

Values MaskedCall::Reapply(const Values& new_operands) const {
  return builder.Add(*node.op, new_operands, node.attributes);
}

Value MaskedCall::ReapplyTo(Value first) const {
  Values all = {first};
  for (const Masked& operand : std::span(operands).subspan(1)) all.push_back(operand.value);
  return Reapply(all)[0];
}

MaskedValues ReplayMasked(Builder& builder, Mode mode, const Function& function,
                          const MaskedValues& arguments) {
  std::vector<MaskedValues> known;
  known.reserve(function.nodes.size());
  for (const Masked& argument : arguments) known.push_back({argument});
  const auto look_up = [&](std::span<const ValueId> ids) {
    MaskedValues values;
    for (const ValueId id : ids) values.push_back(known[id.node][id.result]);
    return values;
  };
  for (const Node& node : std::span(function.nodes).subspan(arguments.size())) {
    const Override origin(builder.context.origin, node.origin);
    MaskedValues operands = look_up(node.operands);
    known.push_back(ThroughNode({builder, mode, node, operands}));
    for (size_t i = 0; const ValueId id : node.operands) {
      known[id.node][id.result] = std::move(operands[i++]);
    }
  }
  return look_up(function.results);
}

Values WithSelection(Builder& builder, Mode mode, const Values& seeds,
                     absl::FunctionRef<Values(const Values&)> derive) {
  const Override unpinned(builder.context.inference, false);  // The nodes have their own.
  const Closure linear = Trace(builder, TypesOf(seeds), derive);
  MaskedValues arguments;
  for (const Value seed : seeds) arguments.push_back(Seed(seed));
  for (const Value capture : linear.captures) arguments.push_back({capture});
  Values derivatives;
  for (const Masked& result : ReplayMasked(builder, mode, *linear.function, arguments)) {
    const Override origin(builder.context.origin, NodeOf(result.value).origin);
    derivatives.push_back(result.Plain());
  }
  return derivatives;
}

}  // namespace pullback::internal
