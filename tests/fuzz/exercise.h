#pragma once

#include <string>

#include "absl/status/status.h"

namespace pullback {

// Reads the bytes as a file of this kind, and uses whatever loads as a user would. It may fail, but
// must not crash or hang. The kinds are pb, pbtxt, onnx, npy, npz, safetensors and checkpoint.
absl::Status Exercise(const std::string& kind, const std::string& bytes);

}  // namespace pullback
