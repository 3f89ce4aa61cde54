#pragma once

#include <vector>

#include "cuda/device.h"

namespace pullback::internal::cuda {

// Where a routine's arrays are in one call of it.
struct Frame {
  std::vector<CUdeviceptr> inputs;
  std::vector<CUdeviceptr> outputs;
  CUdeviceptr arena = 0;
  CUdeviceptr key = 0;
};

// What is the same throughout a run.
struct RunContext {
  Device& device;
  std::span<const Kernel> kernels;
  std::span<const CUdeviceptr> state;
  CUdeviceptr constants;
  CUdeviceptr failure;
  bool allow_tf32;
  const RunOptions& options;
};

// Puts the routine's work on the stream. Where it has to wait for a result and finds that a kernel
// has failed, it issues no more. With a profile it waits after each step. Throws Error.
void Issue(const Routine& routine, const Frame& frame, const RunContext& context);

}  // namespace pullback::internal::cuda
