// Whole files. These throw Error, whose message leaves the path to the caller.
#pragma once

#include <bit>
#include <filesystem>
#include <string>
#include <string_view>

#include "graph/error.h"

namespace pullback::internal {

static_assert(std::endian::native == std::endian::little, "raw tensor data is copied as it is");

std::string ReadFile(const std::filesystem::path& path);

// Writes beside the file and then renames, so that a reader or a crash sees the old or the new.
void WriteFileAtomically(const std::filesystem::path& path, std::string_view contents);

// Runs `body`, and returns its result or its error with the path in front.
template <typename Body>
auto AboutFile(const std::filesystem::path& path, const Body& body) {
  return CatchErrors([&] { return Within([&] { return path.string(); }, body); });
}

// A tensor from dense little-endian elements, which must be exactly enough.
Tensor TensorFromBytes(DType dtype, const Extents& shape, std::string_view bytes);
std::string_view BytesOf(const Tensor& tensor);

}  // namespace pullback::internal
