#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "cuda/arrays.h"

namespace pullback::internal::cuda {

// A kernel's first parameter points to the lowest number of a failure so far, or to this.
inline constexpr uint32_t kNoFailure = 0xFFFFFFFF;

struct KernelText {
  std::string definition;   // Its parameters and its body, in terms of prelude.cuh.
  std::vector<int> arrays;  // Those that its other parameters point to.
  int64_t blocks = 0;
};

// One kernel for independent groups, each on a range of blocks. It holds no text of the user's, and
// adds the ways in which it can fail to `failures`.
KernelText WriteKernel(const Arrays& arrays, std::span<const Group* const> groups,
                       std::vector<Error>& failures);

}  // namespace pullback::internal::cuda
