#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/device.h"

namespace pullback::internal::cuda {

// The kernels with these distinct definitions, as KernelText has them. Those that neither a recent
// plan nor the disk has are compiled, side by side, and meanwhile other threads can use the device.
// Throws Error.
std::vector<Kernel> FindKernels(Device& device, std::span<const std::string> definitions);

}  // namespace pullback::internal::cuda
