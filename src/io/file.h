// Reading and writing files. These throw Error, whose message leaves the path to the caller.
#pragma once

#include <bit>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "base/error.h"
#include "pullback/io.h"

namespace pullback::internal {

static_assert(std::endian::native == std::endian::little, "raw tensor data is copied as it is");

using TensorPointers = std::map<std::string, const Tensor*>;
TensorPointers PointersTo(const std::map<std::string, Tensor>& tensors);
absl::StatusOr<NamedTensors> AllOrFirstError(absl::StatusOr<ArchivedArrays> arrays);

struct CloseFile {
  void operator()(FILE* file) const;
};

// A file that is read in parts, so that a large one is never in memory twice.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  int descriptor() const { return fileno(file_.get()); }
  uint64_t size() const { return size_; }

  std::string Read(uint64_t offset, uint64_t count) const;
  Tensor ReadTensor(uint64_t offset, DType dtype, const Extents& shape) const;

 private:
  void RequireHolds(uint64_t offset, uint64_t count) const;
  void ReadInto(void* to, uint64_t offset, uint64_t count) const;

  std::unique_ptr<FILE, CloseFile> file_;
  uint64_t size_;
};

// It is written beside its path and then renamed, so that a reader or a crash sees the old file or
// the new one. A link is written through, and the file keeps its permissions.
class AtomicFile {
 public:
  static constexpr std::string_view kDraftPrefix = ".pullback-";

  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();

  void Write(std::string_view bytes);
  // After this, a full disk can no longer make Commit fail.
  void Flush();
  // Without this, nothing changes.
  void Commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::unique_ptr<FILE, CloseFile> file_;
};

// It may be a pipe.
std::string ReadFile(const std::filesystem::path& path);
void WriteFileAtomically(const std::filesystem::path& path, std::string_view contents);

// Runs `body`, and returns its result or its error with the path in front.
template <typename Body>
auto AboutFile(const std::filesystem::path& path, const Body& body) {
  return CatchErrors([&] { return Within(path.string(), body); });
}

// CRC-32, going on from that of the bytes before.
uint32_t Checksum(std::string_view bytes, uint32_t before = 0);

// In lower case, with its dot.
std::string ExtensionOf(const std::filesystem::path& path);
std::filesystem::path FolderOf(const std::filesystem::path& path);

// `relative` starts from the folder of `graph_file`, and cannot lead out of it. But where the graph
// file is a link, as in the Hugging Face cache, its data may be a link to a file beside its target.
Tensor ReadExternalTensor(const std::filesystem::path& graph_file, const std::string& relative,
                          uint64_t offset, DType dtype, const Extents& shape);

void RequireBytesFor(DType dtype, const Extents& shape, uint64_t bytes);
// A bool that is neither 0 nor 1 would be undefined behaviour.
void MakeBoolsValid(Tensor& tensor);

// A tensor from dense little-endian elements, which must be exactly enough.
Tensor TensorFromBytes(DType dtype, const Extents& shape, std::string_view bytes);
std::string_view BytesOf(const Tensor& tensor);

}  // namespace pullback::internal
