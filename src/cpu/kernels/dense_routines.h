#pragma once

#include "cpu/kernels/kernel.h"
#include "ops/linalg/dense/routines.h"

namespace pullback::internal {

// These never allocate.
const dense::Routines& FindDenseRoutines(const InstructionSet& set);

}  // namespace pullback::internal
