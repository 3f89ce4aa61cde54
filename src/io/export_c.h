#pragma once

#include "pullback/io.h"

namespace pullback::internal {

// Writes the C file, and its header beside it. Throws Error.
void ExportC(const Graph& graph, const std::filesystem::path& path, const SaveOptions& options);

}  // namespace pullback::internal
