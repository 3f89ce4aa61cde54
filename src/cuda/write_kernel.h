#pragma once

#include <span>
#include <string>

#include "cuda/arrays.h"
#include "cuda/kernel_code.h"

namespace pullback::internal::cuda {

struct WrittenKernel {
  KernelText text;
  int64_t blocks = 0;
  size_t groups = 0;  // How many it took.
};

// One kernel for as many of these independent groups as fit, each on a range of blocks. It holds no
// text of the user's, no size, and nothing that depends on its place in the plan, so the layers of
// a model and the plans of a program share their kernels.
WrittenKernel WriteKernel(const Arrays& arrays, std::span<const Group* const> groups);

// The kernel that derives an iteration's key. It takes the addresses of that key and of its loop's,
// and the two numbers of a KeyStep.
std::string LoopKeyKernel();

}  // namespace pullback::internal::cuda
