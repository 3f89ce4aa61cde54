#pragma once

#include "passes/expand.h"
#include "pullback/limits.h"

namespace pullback::internal {

// What is settled when a program is compiled, before any dimension is bound.
struct Source {
  Function function;
  OpsPtr ops;
  bool training = false;
  bool fuse = true;
  Limits limits;
};

// A small factorization is faster as arithmetic only where that becomes code.
enum class SmallKernels : uint8_t { kKeep, kExpand };

// The passes that every device shares, which give a function of primitives. Throws Error.
Function Optimize(const Source& source, const DimBindings& bindings,
                  SmallKernels small = SmallKernels::kKeep,
                  RowUpdates updates = RowUpdates::kExpand);

}  // namespace pullback::internal
