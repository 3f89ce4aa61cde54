// Tensors and types to and from their messages. Reading throws Error.
#pragma once

#include <filesystem>

#include "graph/type.h"
#include "pullback/graph.pb.h"

namespace pullback::internal {

// The two enums have the same numbers.
inline DType FromProto(proto::DType dtype) { return static_cast<DType>(dtype); }
inline proto::DType ToProto(DType dtype) { return static_cast<proto::DType>(dtype); }

// Without the brackets.
std::string ShapeText(const Shape& shape);

// Numbers that people can read, or else raw bytes.
void WriteTensor(const Tensor& tensor, bool readable, proto::Tensor& message);

// `folder` holds external data, and `seed` keys an initializer.
Tensor ReadTensor(const proto::Tensor& message, const std::filesystem::path& folder, uint64_t seed);

}  // namespace pullback::internal
