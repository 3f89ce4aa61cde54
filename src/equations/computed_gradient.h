// A gradient that is computed in one way and differentiated in another. Odeint's goes back through
// steps that suit first derivatives, and its own derivatives need steps of their own.
#pragma once

#include "ops/control/subgraphs.h"

namespace pullback::internal {

// `function` maps the inputs to results like the cotangents. `gradient` maps the inputs and the
// cotangents to the gradients of the inputs at the `wanted` positions. Neither may use outer
// values.
Values ComputedGradient(const Body& function, const Body& gradient, const Values& inputs,
                        const Values& cotangents, const Ints& wanted);

void RegisterComputedGradient(OpRegistry& ops);

}  // namespace pullback::internal
