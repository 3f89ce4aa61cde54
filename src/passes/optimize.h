#pragma once

#include <optional>

#include "passes/expand_kernels.h"
#include "pullback/limits.h"

namespace pullback::internal {

// What is settled when a program is compiled, before any dimension is bound.
struct Source {
  Function function;
  OpsPtr ops;
  bool training = false;
  bool fuse = true;
  Limits limits;
  std::optional<int64_t> memory_budget = {};
};

// The passes that every device shares, which give a function of primitives. Throws Error.
Function Optimize(const Source& source, const DimBindings& bindings, KernelForms forms = {},
                  Primitives primitives = Primitives::kPortable);

}  // namespace pullback::internal
