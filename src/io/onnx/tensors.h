// ONNX's element types and tensors. These throw Error.
#pragma once

#include <filesystem>

#include "onnx/onnx_pb.h"
#include "pullback/tensor.h"

namespace pullback::internal {

DType FromOnnx(int64_t element_type);
onnx::TensorProto::DataType ToOnnx(DType dtype);

// External data is found from `model_file`.
Tensor ReadOnnxTensor(const onnx::TensorProto& message, const std::filesystem::path& model_file);

// The dtype in which an imported model computes values of a dtype that is only for storage.
constexpr DType Computed(DType dtype) {
  if (dtype <= kBool) return dtype;
  return IsFloat(dtype) ? kFloat32 : kInt32;
}

}  // namespace pullback::internal
