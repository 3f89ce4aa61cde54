#pragma once

#include "cpu/kernels/kernel.h"

namespace pullback::internal {

// For each channel apart, a matrix times a vector, as in a depthwise convolution. The loops are
// rows, inner and channels, in which all strides are 1. The inner loop is run several times: the
// parameters are how often, and how far each operand moves between the starts of two runs.
Kernel FindChannelProduct(const InstructionSet& set, DType dtype);

}  // namespace pullback::internal
