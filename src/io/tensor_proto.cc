#include "io/tensor_proto.h"

#include <array>
#include <charconv>

#include "base/dim_parser.h"
#include "graph/builder.h"
#include "graph/initialize.h"
#include "io/file.h"

namespace pullback::internal {
namespace {

constexpr int64_t kMostBytesInTheMessage = 4096;

static_assert(static_cast<int>(kUint8) == proto::UINT8 && static_cast<int>(kBool) == proto::BOOL);

// 0.1f is written as 0.1 and not as 0.10000000149, provided that it reads back the same.
double Shortened(float value) {
  std::array<char, 32> text{};
  double shortest = 0;
  std::from_chars(text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr,
                  shortest);
  return static_cast<float>(shortest) == value ? shortest : value;
}

template <typename T>
Tensor FromNumbers(const google::protobuf::RepeatedField<T>& numbers, DType dtype,
                   const Extents& shape) {
  const TensorView view(std::span(numbers.data(), numbers.size()), shape);
  RequireOk(view.Validate());
  const Tensor given(view);
  Tensor tensor = given.Cast(dtype);
  if (!IsFloat(dtype)) {
    const Tensor back = tensor.Cast(given.dtype());
    const auto lost = std::ranges::mismatch(given.values<T>(), back.values<T>()).in1;
    if (lost != given.values<T>().end()) Fail("the value ", *lost, " does not fit ", dtype);
  }
  return tensor;
}

Tensor FromData(const TensorSource& source, uint32_t index, DType dtype, const Extents& shape) {
  Require(index < source.data.size(), "the file is cut short: its data is missing");
  const auto [offset, size] = source.data[index];
  RequireBytesFor(dtype, shape, size);
  return source.file->ReadTensor(offset, dtype, shape);
}

}  // namespace

std::string ShapeText(const Shape& shape) {
  const std::string bracketed = ToString(shape);
  return bracketed.substr(1, bracketed.size() - 2);
}

void WriteTensor(const Tensor& tensor, TensorSink& sink, proto::Tensor& message) {
  message.set_dtype(ToProto(tensor.dtype()));
  if (tensor.rank() > 0) message.set_shape(ShapeText(ToShape(tensor.shape())));
  if (!sink.readable && tensor.byte_size() > kMostBytesInTheMessage) {
    message.set_data(sink.data.size());
    sink.data.push_back(BytesOf(tensor));
  } else if (!sink.readable) {
    message.mutable_raw()->assign(BytesOf(tensor));
  } else if (IsFloat(tensor.dtype())) {
    for (const double value : tensor.ToDoubles()) {
      message.add_values(tensor.dtype() == kFloat64 ? value : Shortened(static_cast<float>(value)));
    }
  } else {
    const Tensor wide = tensor.Cast(kInt64);
    for (const int64_t value : wide.values<int64_t>()) message.add_ints(value);
  }
}

Tensor ReadTensor(const proto::Tensor& message, const TensorSource& source, uint64_t seed) {
  const DType dtype = StoredDType(message);
  Require(!message.has_stored_as() || (message.dtype() == proto::FLOAT32 && IsHalfWidth(dtype)),
          FromProto(message.dtype()), " cannot be stored as ", dtype);
  const Shape dims = ParseShape(message.shape());
  Require(IsKnown(dims), "the shape ", dims, " of stored data cannot have named dimensions");
  RequireValidShape(dims);
  const Extents shape = ToExtents(dims);
  const std::array given = {!message.values().empty(), !message.ints().empty(),
                            message.has_raw(),         message.has_external(),
                            message.has_initializer(), message.has_data()};
  Require(std::ranges::count(given, true) == 1 || ElementCount(shape) == 0,
          "give exactly one of values, ints, raw, external and initializer");
  if (message.has_raw()) return TensorFromBytes(dtype, shape, message.raw());
  if (message.has_data()) return FromData(source, message.data(), dtype, shape);
  if (message.has_external()) {
    return ReadExternalTensor(source.path, message.external().path(), message.external().offset(),
                              dtype, shape);
  }
  if (message.has_initializer()) {
    static constexpr std::array kInitializers = {Zeros(), Ones(), GlorotUniform(), HeNormal(),
                                                 LecunNormal()};
    return Initialize(kInitializers[message.initializer()], dtype, shape, seed, message.name());
  }
  return message.ints().empty() ? FromNumbers(message.values(), dtype, shape)
                                : FromNumbers(message.ints(), dtype, shape);
}

}  // namespace pullback::internal
