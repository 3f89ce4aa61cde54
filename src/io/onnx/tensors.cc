#include "io/onnx/tensors.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "graph/builder.h"
#include "io/file.h"

namespace pullback::internal {
namespace {

using onnx::TensorProto;

// In the order of DType.
constexpr std::array kElementTypes = {
    TensorProto::FLOAT,    TensorProto::DOUBLE, TensorProto::INT32,
    TensorProto::INT64,    TensorProto::BOOL,   TensorProto::FLOAT16,
    TensorProto::BFLOAT16, TensorProto::INT8,   TensorProto::UINT8};

// The elements of a narrower type lie in the low bits of each number.
template <typename T>
Tensor FromField(const google::protobuf::RepeatedField<T>& numbers, DType dtype,
                 const Extents& shape) {
  std::string bytes;
  for (const T& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number), SizeOf(dtype));
  }
  return TensorFromBytes(dtype, shape, bytes);
}

Tensor FromExternal(const TensorProto& message, DType dtype, const Extents& shape,
                    const std::filesystem::path& model_file) {
  std::string location;
  uint64_t offset = 0;
  for (const onnx::StringStringEntryProto& entry : message.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") {
      Require(absl::SimpleAtoi(entry.value(), &offset),
              "the external data's offset is not a number");
    }
    if (entry.key() == "length") {
      Require(entry.value() == Text(ElementCount(shape) * SizeOf(dtype)), dtype, shape,
              " does not take the ", entry.value(), " bytes of its external data");
    }
  }
  return ReadExternalTensor(model_file, location, offset, dtype, shape);
}

}  // namespace

DType FromOnnx(int64_t element_type) {
  const auto* found = std::ranges::find(kElementTypes, element_type);
  if (found != kElementTypes.end()) return static_cast<DType>(found - kElementTypes.begin());
  const bool named = std::in_range<int>(element_type) &&
                     TensorProto::DataType_IsValid(static_cast<int>(element_type));
  Fail("the element type ",
       named ? TensorProto::DataType_Name(static_cast<int>(element_type)) : Text(element_type),
       " is not supported");
}

TensorProto::DataType ToOnnx(DType dtype) { return kElementTypes[static_cast<size_t>(dtype)]; }

Tensor ReadOnnxTensor(const TensorProto& message, const std::filesystem::path& model_file) {
  const DType dtype = FromOnnx(message.data_type());
  const Extents shape(message.dims().begin(), message.dims().end());
  RequireValidShape(ToShape(shape));
  if (message.data_location() == TensorProto::EXTERNAL) {
    return FromExternal(message, dtype, shape, model_file);
  }
  if (message.has_raw_data()) return TensorFromBytes(dtype, shape, message.raw_data());
  if (dtype == kFloat32) return FromField(message.float_data(), dtype, shape);
  if (dtype == kFloat64) return FromField(message.double_data(), dtype, shape);
  return dtype == kInt64 ? FromField(message.int64_data(), dtype, shape)
                         : FromField(message.int32_data(), dtype, shape);
}

}  // namespace pullback::internal
