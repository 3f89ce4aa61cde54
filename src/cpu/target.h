#pragma once

#include "cpu/kernels/kernel.h"

namespace pullback::internal {

// What the CPU's compiler may use.
struct Target {
  InstructionSet set;
  bool fuse = true;
  bool emits = true;            // Machine code.
  bool rounds_factors = false;  // Of large products, to bfloat16.
};

}  // namespace pullback::internal
