#pragma once

#include "cpu/plan.h"

namespace pullback::internal {

// What the plan itself takes of the process's memory, with the heap's overhead and its parts.
int64_t SizeOf(const Plan& plan);

}  // namespace pullback::internal
