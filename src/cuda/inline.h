#pragma once

#include "cuda/arrays.h"

namespace pullback::internal::cuda {

// Chooses the arrays that are computed inside their readers, and lists each array's reads. Without
// `fuse` only those are inlined that have no other form.
void ChooseInlined(Arrays& arrays, bool fuse);

}  // namespace pullback::internal::cuda
