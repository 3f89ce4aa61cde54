#pragma once

#include "graph/function.h"

namespace pullback::internal {

// Check, for x of any dtype.
Value CheckAnyDType(Value x, Value condition, const std::string& message);

// The results of the one branch that could be made. A run that does not take it fails with the
// error of the other.
Values CheckedBranch(Values results, Value is_taken, const absl::Status& other);

// Adds the op with each of its subgraphs replaced by what `bind` makes of it. A branch of a Cond
// that does not fit the sizes is left out, and fails only a run that takes it.
Values AddWithBoundSubgraphs(Builder& builder, const OpDef& op, const Values& operands,
                             Attributes attributes,
                             absl::FunctionRef<Function(const Function&)> bind);

}  // namespace pullback::internal
