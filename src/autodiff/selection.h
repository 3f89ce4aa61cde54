// Follows selection through a derivative. The rules give a linear function of the seeds with plain
// products, in which 0·∞ is NaN. This replays it with masks beside the values. A mask costs nothing
// while it travels, and is applied where elements are added up or leave the derivative.
#pragma once

#include "absl/functional/function_ref.h"
#include "autodiff/masked.h"

namespace pullback::internal {

enum class Mode : uint8_t { kForward, kReverse };

// derive(seeds), in which zeros of selection hide what they meet. So do the zeros of the seeds.
Values WithSelection(Builder& builder, Mode mode, const Values& seeds,
                     absl::FunctionRef<Values(const Values&)> derive);

using MaskedValues = std::vector<Masked>;

// One node of a derivative, with what its operands have become.
struct MaskedCall {
  Values Reapply(const Values& operands) const;
  // The same with the operands' values as they are, but for the first.
  Value ReapplyTo(Value first) const;
  const Type& type() const { return node.types[0]; }
  int rank() const { return static_cast<int>(type().shape.size()); }

  Builder& builder;
  Mode mode;
  const Node& node;
  // A mask that a rule applies to one of these in place is applied for its later uses too.
  MaskedValues& operands;
};

MaskedValues ReplayMasked(Builder& builder, Mode mode, const Function& function,
                          const MaskedValues& arguments);

// Nothing if the op is not known to be linear in those of its operands that are derivatives.
std::optional<Masked> ThroughLinearOp(const MaskedCall& call);
MaskedValues ThroughAttentionGrad(const MaskedCall& call);
MaskedValues ThroughScan(const MaskedCall& call);
MaskedValues ThroughWhile(const MaskedCall& call);
MaskedValues ThroughCond(const MaskedCall& call);

}  // namespace pullback::internal
