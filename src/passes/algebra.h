#pragma once

#include "passes/emitter.h"

namespace pullback::internal {

// A cheaper value that equals the primitive's result, or an empty one. An identity may change
// rounding, but never a NaN, an infinity or a tie: x − x and x·0 stay as they are.
Value ApplyIdentities(Emitter& emitter, const OpDef& op, const Values& operands,
                      const Attributes& attributes);

}  // namespace pullback::internal
