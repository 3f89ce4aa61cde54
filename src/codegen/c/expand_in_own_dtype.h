#pragma once

#include "passes/expand.h"

namespace pullback::internal::codegen::c99 {

// As ExpandKernels, but a float32 kernel stays in float32, which may be all that the target's
// hardware has.
Function ExpandInOwnDType(const Function& function, const OpsPtr& ops);

}  // namespace pullback::internal::codegen::c99
