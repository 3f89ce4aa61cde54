#pragma once

namespace pullback::internal::cuda {

// How many GPUs this process sees. Throws Error if there is none.
int CountGpus();

}  // namespace pullback::internal::cuda
