// ONNX models in and out. These throw Error.
#pragma once

#include "pullback/io.h"

namespace pullback::internal {

// The path is in the error's place.
Graph ImportOnnx(const std::filesystem::path& path, const LoadOptions& options);

void ExportOnnx(const Graph& graph, const std::filesystem::path& path);

}  // namespace pullback::internal
