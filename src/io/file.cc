#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "graph/builder.h"

namespace pullback::internal {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<FILE, Close>;

void RequireDone(bool done, const char* action) {
  if (done) return;
  const int cause = errno;
  throw Error(Text("cannot ", action, ": ", std::generic_category().message(cause)),
              absl::ErrnoToStatusCode(cause));
}

}  // namespace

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
  // A link is written through, and the file keeps its permissions.
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  Require(!fs::exists(old) || fs::is_regular_file(old), "cannot write: it is not a regular file");
  const fs::path target =
      fs::exists(old) ? fs::canonical(path, ignored) : fs::absolute(path, ignored);
  const fs::path draft = target.parent_path() / Text(".pullback-", std::random_device()(), ".tmp");

  const File file(std::fopen(draft.c_str(), "wbxe"));
  RequireDone(file != nullptr, "write");
  absl::Cleanup discard = [&] { fs::remove(draft, ignored); };
  if (fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
  RequireDone(std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
                  std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
                  std::rename(draft.c_str(), target.c_str()) == 0,
              "write");
  std::move(discard).Cancel();
  if (const File folder(std::fopen(target.parent_path().c_str(), "re")); folder) {
    fsync(fileno(folder.get()));
  }
}

Tensor TensorFromBytes(DType dtype, const Extents& shape, std::string_view bytes) {
  RequireValidShape(ToShape(shape));
  const int64_t needed = ElementCount(shape) * SizeOf(dtype);
  Require(std::ssize(bytes) == needed, dtype, shape, " takes ", needed, " bytes, but the data has ",
          bytes.size());
  Tensor tensor(dtype, shape);
  // A bool that is neither 0 nor 1 would be undefined behaviour.
  if (dtype == kBool) {
    std::ranges::transform(bytes, tensor.values<bool>().begin(),
                           [](char byte) { return byte != 0; });
  } else {
    std::ranges::copy(bytes, static_cast<char*>(tensor.data()));
  }
  return tensor;
}

std::string_view BytesOf(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.byte_size())};
}

}  // namespace pullback::internal
