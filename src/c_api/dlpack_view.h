// DLPack's tensors as views. What is malformed throws Error.
#pragma once

#include <dlpack/dlpack.h>

#include "pullback/tensor.h"

namespace pullback::internal {

DLDataType ToDlpack(DType dtype);

// It reads nothing else of the tensor.
Extents ShapeOf(const DLTensor& tensor);

MutableTensorView ViewOf(const DLTensor& tensor);

}  // namespace pullback::internal
