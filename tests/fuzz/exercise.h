#pragma once

#include <string>

#include "absl/status/status.h"
#include "pullback/graph.h"

namespace pullback {

// Reads the bytes as a file of this kind, and uses whatever loads as a user would. It may fail, but
// must not crash or hang. The kinds are pb, pbtxt, onnx, npy, npz, safetensors, checkpoint and
// adapters.
absl::Status Exercise(const std::string& kind, const std::string& bytes);

// What a file of adapters is loaded onto.
Graph ModelToAdapt();

}  // namespace pullback
