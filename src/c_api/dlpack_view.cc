#include "c_api/dlpack_view.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/saturate.h"

namespace pullback::internal {
namespace {

constexpr uint8_t kBoolCode = 6;  // kDLBool, which DLPack has from 0.8 on.

struct Spelling {
  DType dtype;
  uint8_t code;
  uint8_t bits;
};
constexpr auto kSpellings = std::to_array<Spelling>({{kFloat32, kDLFloat, 32},
                                                     {kFloat64, kDLFloat, 64},
                                                     {kInt32, kDLInt, 32},
                                                     {kInt64, kDLInt, 64},
                                                     {kBool, kBoolCode, 8},
                                                     {kFloat16, kDLFloat, 16},
                                                     {kBFloat16, kDLBfloat, 16},
                                                     {kInt8, kDLInt, 8},
                                                     {kUint8, kDLUInt, 8}});

DType FromDlpack(const DLDataType& type) {
  for (const auto& [dtype, code, bits] : kSpellings) {
    if (type.code == code && type.bits == bits && type.lanes == 1) return dtype;
  }
  Fail("no dtype has DLPack's code ", int{type.code}, " with ", int{type.bits}, " bits and ",
       type.lanes, " lanes");
}

// Addresses are computed from the strides, and must not overflow.
void RequireAddressable(const Extents& shape, const Extents& strides) {
  constexpr int64_t kFarthest = int64_t{1} << 56;
  int64_t reach = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = std::abs(std::clamp(strides[axis], -kFarthest, kFarthest));
    reach = SaturatingAdd(reach, SaturatingMul(stride, std::max<int64_t>(shape[axis] - 1, 0)));
  }
  Require(reach < kFarthest, "the shape ", shape, " with the strides ", strides,
          " reaches beyond any memory");
}

}  // namespace

DLDataType ToDlpack(DType dtype) {
  const Spelling& spelling = *std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  return {spelling.code, spelling.bits, 1};
}

Extents ShapeOf(const DLTensor& tensor) {
  constexpr int kMostAxes = 32;  // As in the limits that graphs are loaded with.
  Require(tensor.ndim >= 0 && tensor.ndim <= kMostAxes, "ndim cannot be ", tensor.ndim);
  Require(tensor.shape != nullptr || tensor.ndim == 0, "the shape is null");
  Extents shape(tensor.shape, tensor.shape + tensor.ndim);
  for (const int64_t size : shape) Require(size >= 0, "the shape ", shape, " has a negative size");
  return shape;
}

MutableTensorView ViewOf(const DLTensor& tensor) {
  const DLDeviceType device = tensor.device.device_type;
  Require(device == kDLCPU || device == kDLCUDAHost, "it must be in the CPU's memory, not on ",
          "DLPack's device type ", static_cast<int>(device));
  const DType dtype = FromDlpack(tensor.dtype);
  Extents shape = ShapeOf(tensor);
  Extents strides = tensor.strides == nullptr
                        ? RowMajorStrides(shape)
                        : Extents(tensor.strides, tensor.strides + tensor.ndim);
  RequireAddressable(shape, strides);
  // A null pointer stays null, for whoever takes the view to refuse.
  auto* data = static_cast<std::byte*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  Require((reinterpret_cast<uintptr_t>(data) & (tensor.dtype.bits / 8 - 1)) == 0,
          "the data is not aligned for ", dtype);
  return {dtype, data, std::move(shape), std::move(strides)};
}

}  // namespace pullback::internal
