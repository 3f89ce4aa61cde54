// A value that is computed from real literals alone, such as Where(c, 0.1, 0.2), is float32 only
// for want of a dtype. Where it meets another, it is computed again from the literals as written.
#pragma once

#include "graph/builder.h"

namespace pullback::internal {

// As Builder::Add, but untyped operands take the dtype that a Cast or their peers ask for, and a
// result of untyped operands is untyped.
Values AddWithUntyped(Builder& builder, const OpDef& op, Values operands,
                      const Attributes& attributes);

}  // namespace pullback::internal
