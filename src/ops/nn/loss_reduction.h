#pragma once

#include "ops/rules.h"
#include "pullback/ops/losses.h"

namespace pullback::internal {

// Adds a loss node. The weights, if there are any, are its last operand.
Value ApplyLoss(std::string_view op, Operands operands, const LossOptions& options,
                const Attributes& attributes = {});

// A loss op: `unreduced` over `arity` operands, then optional weights and a "reduce" attribute.
OpDef Loss(std::string name, std::string summary, int arity, std::vector<AttributeSpec> attributes,
           std::function<Value(const Call&)> unreduced);

}  // namespace pullback::internal
