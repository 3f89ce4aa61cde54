#include "io/file.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "graph/builder.h"

namespace pullback::internal {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<FILE, CloseFile>;

void RequireDone(bool done, const char* action) {
  if (done) return;
  const int cause = errno;
  throw Error(Text("cannot ", action, ": ", std::generic_category().message(cause)),
              absl::ErrnoToStatusCode(cause));
}

int64_t BytesFor(DType dtype, const Extents& shape) {
  RequireValidShape(ToShape(shape));
  return ElementCount(shape) * SizeOf(dtype);
}

// Absolute, and without links.
fs::path Resolved(const fs::path& path) {
  std::error_code error;
  fs::path resolved = fs::canonical(path, error);
  Require(!error, "cannot read: ", error.message());
  return resolved;
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

TensorPointers PointersTo(const std::map<std::string, Tensor>& tensors) {
  TensorPointers pointers;
  for (const auto& [name, tensor] : tensors) pointers[name] = &tensor;
  return pointers;
}

absl::StatusOr<NamedTensors> AllOrFirstError(absl::StatusOr<ArchivedArrays> arrays) {
  if (!arrays.ok()) return arrays.status();
  NamedTensors tensors;
  for (auto& [name, array] : *arrays) {
    if (!array.ok()) return array.status();
    tensors.emplace(name, *std::move(array));
  }
  return tensors;
}

void CloseFile::operator()(FILE* file) const { static_cast<void>(std::fclose(file)); }

InputFile::InputFile(const fs::path& path) {
  struct stat status = {};
  RequireDone(stat(path.c_str(), &status) == 0, "read");
  Require(S_ISREG(status.st_mode), "cannot read: it is not a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  RequireDone(file_ != nullptr && fstat(descriptor(), &status) == 0, "read");
  size_ = status.st_size;
}

void InputFile::RequireHolds(uint64_t offset, uint64_t count) const {
  Require(offset <= size_ && count <= size_ - offset, "it is cut short: it does not hold ", count,
          " bytes at offset ", offset);
}

void InputFile::ReadInto(void* to, uint64_t offset, uint64_t count) const {
  for (uint64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor(), static_cast<char*>(to) + done, count - done,
                              static_cast<off_t>(offset + done));
    RequireDone(got >= 0, "read");
    Require(got > 0, "it shrank while it was read");
    done += got;
  }
}

std::string InputFile::Read(uint64_t offset, uint64_t count) const {
  RequireHolds(offset, count);
  std::string bytes(count, '\0');
  ReadInto(bytes.data(), offset, count);
  return bytes;
}

Tensor InputFile::ReadTensor(uint64_t offset, DType dtype, const Extents& shape) const {
  RequireHolds(offset, BytesFor(dtype, shape));
  Tensor tensor(dtype, shape);
  ReadInto(tensor.data(), offset, tensor.byte_size());
  MakeBoolsValid(tensor);
  return tensor;
}

AtomicFile::AtomicFile(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  Require(!fs::exists(old) || fs::is_regular_file(old), "cannot write: it is not a regular file");
  target_ = fs::exists(old) ? fs::canonical(path, ignored) : fs::absolute(path, ignored);
  draft_ = target_.parent_path() / Text(kDraftPrefix, std::random_device()(), ".tmp");
  file_.reset(std::fopen(draft_.c_str(), "wbxe"));
  RequireDone(file_ != nullptr, "write");
  if (fs::exists(old)) fs::permissions(draft_, old.permissions(), ignored);
}

AtomicFile::~AtomicFile() {
  std::error_code gone_once_committed;
  fs::remove(draft_, gone_once_committed);
}

void AtomicFile::Write(std::string_view bytes) {
  RequireDone(
      bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size(),
      "write");
}

void AtomicFile::Flush() {
  RequireDone(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0, "write");
}

void AtomicFile::Commit() {
  Flush();
  RequireDone(std::rename(draft_.c_str(), target_.c_str()) == 0, "write");
  if (const File folder(std::fopen(target_.parent_path().c_str(), "re")); folder) {
    fsync(fileno(folder.get()));
  }
}

std::string ReadFile(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  RequireDone(file != nullptr, "read");
  std::error_code unknown_size;
  const uintmax_t size = fs::file_size(path, unknown_size);
  // One byte more than the file holds, so that the first read finds its end. A pipe takes several.
  std::string contents(unknown_size ? BUFSIZ : size + 1, '\0');
  size_t filled = 0;
  while ((filled += std::fread(&contents[filled], 1, contents.size() - filled, file.get())) ==
         contents.size()) {
    contents.resize(2 * filled);
  }
  RequireDone(std::ferror(file.get()) == 0, "read");
  contents.resize(filled);
  return contents;
}

void WriteFileAtomically(const fs::path& path, std::string_view contents) {
  AtomicFile file(path);
  file.Write(contents);
  file.Commit();
}

uint32_t Checksum(std::string_view bytes, uint32_t before) {
  return bytes.empty()
             ? before
             : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

Tensor ReadExternalTensor(const fs::path& graph_file, const std::string& relative, uint64_t offset,
                          DType dtype, const Extents& shape) {
  return Within(Text("the external data \"", relative, "\""), [&] {
    const fs::path folder = Resolved(FolderOf(graph_file));
    const fs::path named = folder / relative;
    const fs::path path = Resolved(named);
    const bool linked_beside_the_graph = IsWithin(Resolved(named.parent_path()), folder) &&
                                         path.parent_path() == Resolved(graph_file).parent_path();
    Require(IsWithin(path, folder) || linked_beside_the_graph,
            "it lies outside the graph's folder");
    return InputFile(path).ReadTensor(offset, dtype, shape);
  });
}

void RequireBytesFor(DType dtype, const Extents& shape, uint64_t bytes) {
  const int64_t needed = BytesFor(dtype, shape);
  Require(std::cmp_equal(bytes, needed), dtype, shape, " takes ", needed,
          " bytes, but the data has ", bytes);
}

void MakeBoolsValid(Tensor& tensor) {
  for (uint8_t& byte :
       std::span(static_cast<uint8_t*>(tensor.data()), tensor.values<bool>().size())) {
    byte = std::min<uint8_t>(byte, 1);
  }
}

Tensor TensorFromBytes(DType dtype, const Extents& shape, std::string_view bytes) {
  RequireBytesFor(dtype, shape, bytes.size());
  Tensor tensor(dtype, shape);
  std::ranges::copy(bytes, static_cast<char*>(tensor.data()));
  MakeBoolsValid(tensor);
  return tensor;
}

std::string_view BytesOf(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.byte_size())};
}

}  // namespace pullback::internal
