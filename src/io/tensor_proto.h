// Tensors and types to and from their messages. Reading throws Error.
#pragma once

#include <filesystem>
#include <optional>

#include "base/type.h"
#include "io/file.h"
#include "pullback/graph.pb.h"

namespace pullback::internal {

// The two enums have the same numbers.
inline DType FromProto(proto::DType dtype) { return static_cast<DType>(dtype); }
inline proto::DType ToProto(DType dtype) { return static_cast<proto::DType>(dtype); }

inline DType StoredDType(const proto::Tensor& message) {
  return FromProto(message.has_stored_as() ? message.stored_as() : message.dtype());
}

// Without the brackets.
std::string ShapeText(const Shape& shape);

// How the tensors of a file are written.
struct TensorSink {
  bool readable = false;                    // As numbers, and not as raw bytes.
  std::vector<std::string_view> data = {};  // The elements of the large ones, for GraphFile.data.
};
void WriteTensor(const Tensor& tensor, TensorSink& sink, proto::Tensor& message);

// Where the tensors of a file come from.
struct TensorSource {
  struct Span {
    uint64_t offset;
    uint64_t size;
  };
  std::filesystem::path path;
  std::optional<InputFile> file = {};  // Of the binary form.
  std::vector<Span> data = {};         // Where each entry of GraphFile.data lies in it.
};
// `seed` keys an initializer.
Tensor ReadTensor(const proto::Tensor& message, const TensorSource& source, uint64_t seed);

}  // namespace pullback::internal
