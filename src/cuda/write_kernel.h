#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "cuda/arrays.h"

namespace pullback::internal::cuda {

// A kernel's first parameter points to the lowest number of a failure so far, or to this. Its
// second is the number of the first of its own failures.
inline constexpr uint32_t kNoFailure = 0xFFFFFFFF;

struct KernelText {
  std::string definition;   // Its parameters and its body, in terms of prelude.cuh.
  std::vector<int> arrays;  // Those that its other parameters point to.
  std::vector<Error> failures;
  int64_t blocks = 0;
};

// One kernel for independent groups, each on a range of blocks. It holds no text of the user's, and
// none that depends on its place in the plan, so the layers of a model share their kernels.
KernelText WriteKernel(const Arrays& arrays, std::span<const Group* const> groups);

// The definition of the kernel that derives an iteration's key from that of its loop.
inline constexpr std::string_view kLoopKeyKernel =
    "(int64* inner, const int64* outer, int64 advance, int64 fold) {\n"
    "*inner = LoopKey(*outer, advance, fold);\n}\n";

}  // namespace pullback::internal::cuda
