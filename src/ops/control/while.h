#pragma once

#include "graph/control_flow.h"
#include "ops/control/lockstep.h"

namespace pullback::internal {

// The condition gives one bool scalar. Both are traced on the carries, and may use outer values.
Values AddWhile(Builder& builder, const Values& carries, const Body& condition, const Body& body,
                std::optional<int64_t> max_iterations = {});

// The loop's condition on these arguments. An example that has ended keeps its carries, and so its
// answer, unless the condition draws: only then is `kept_up` needed, which is false for it.
Lockstep GoesOn(const WhileForm& loop, const Values& arguments, Value kept_up);

Values WhileVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted);

}  // namespace pullback::internal
