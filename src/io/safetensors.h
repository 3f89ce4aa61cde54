// The safetensors format: the length of a JSON header, the header, and the elements. These throw
// Error.
#pragma once

#include <map>

#include "io/file.h"

namespace pullback::internal {

using Metadata = std::map<std::string, std::string>;

void WriteSafetensors(const TensorPointers& tensors, const Metadata& metadata,
                      const std::filesystem::path& path);

// Reads the header at once, and each tensor when it is asked for.
class SafetensorsFile {
 public:
  struct Entry {
    DType dtype;
    Extents shape;
    uint64_t offset;
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  Tensor Read(const Entry& entry) const {
    return file_.ReadTensor(entry.offset, entry.dtype, entry.shape);
  }

  std::map<std::string, Entry> entries;
  std::map<std::string, absl::Status> unreadable;  // Those of a dtype that no tensor has.
  Metadata metadata;

 private:
  InputFile file_;
};

ArchivedArrays ReadSafetensors(const std::filesystem::path& path);

}  // namespace pullback::internal
