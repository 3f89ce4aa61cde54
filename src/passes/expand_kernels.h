#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Which of a host kernel's other forms a back end gains from.
struct KernelForms {
  bool small = false;  // Arithmetic, which is faster only where it becomes code.
  bool large = false;  // Steps that several kernels can share.
};

// Replaces each host kernel that has one of these forms at its size by that.
Function ExpandKernels(Function function, KernelForms forms, const OpsPtr& ops);

}  // namespace pullback::internal
