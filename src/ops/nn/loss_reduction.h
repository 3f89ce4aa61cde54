#pragma once

#include "ops/rules.h"
#include "pullback/ops/losses.h"

namespace pullback::internal {

// Adds a loss node. The weights, if there are any, are its last operand.
Value ApplyLoss(std::string_view op, Operands operands, const LossOptions& options,
                const Attributes& attributes = {});

struct Unreduced {
  Unreduced(Value loss, Value counted = {}) : loss(loss), counted(counted) {}

  Value loss;
  // Unless it is empty, bools in the loss's shape. Where they are false, the loss is 0 and a mean
  // leaves it out.
  Value counted;
};

// A loss op: `unreduced` over `arity` operands, then optional weights and a "reduce" attribute.
OpDef Loss(std::string name, std::string summary, int arity, std::vector<AttributeSpec> attributes,
           std::function<Unreduced(const Call&)> unreduced);

}  // namespace pullback::internal
