// NumPy's .npy format, as numpy.lib.format specifies it. These throw Error.
#pragma once

#include <string>
#include <string_view>

#include "io/file.h"
#include "pullback/tensor.h"

namespace pullback::internal {

Tensor DecodeNpy(std::string_view bytes);
std::string EncodeNpy(const Tensor& tensor);

void WriteNpz(const TensorPointers& tensors, const std::filesystem::path& path);

}  // namespace pullback::internal
