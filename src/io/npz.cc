// A .npz file is a zip archive of .npy files.
#include <zip.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "base/limits.h"
#include "io/file.h"
#include "io/npy.h"
#include "io/safetensors.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

constexpr std::string_view kSuffix = ".npy";

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using Source = std::unique_ptr<zip_source_t, Releaser<zip_source_free>>;
using Member = std::unique_ptr<zip_file_t, Releaser<zip_fclose>>;

Source InMemory(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (source == nullptr) throw std::bad_alloc();
  return source;
}

Archive Open(const Source& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr));
  Require(archive != nullptr, "not a .npz file, or cut short");
  zip_source_keep(source.get());  // The archive has taken over a reference.
  return archive;
}

uint64_t ClaimedSize(zip_t* archive, zip_uint64_t index) {
  zip_stat_t stat;
  if (zip_stat_index(archive, index, 0, &stat) != 0) Fail(zip_strerror(archive));
  return stat.size;
}

void RequireWithinLimits(zip_t* archive, int64_t file_size, const Limits& limits) {
  int64_t bytes = 0;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    bytes = SaturatingAdd(
        bytes, static_cast<int64_t>(std::min<uint64_t>(ClaimedSize(archive, index), kSaturated)));
  }
  if (bytes > SaturatingMul(file_size, limits.archive_expansion)) {
    FailAtLimit(Text("its ", file_size, " bytes would unpack to ", bytes), "archive_expansion",
                limits.archive_expansion);
  }
  RequireMemory("its arrays", bytes, limits);
}

// Asking for one byte more reaches the end, where libzip verifies the checksum.
std::string ReadMember(zip_t* archive, zip_uint64_t index) {
  const Member member(zip_fopen_index(archive, index, 0));
  Require(member != nullptr, zip_strerror(archive));
  std::string bytes(ClaimedSize(archive, index) + 1, '\0');
  size_t filled = 0;
  for (zip_int64_t count = 1; count > 0 && filled < bytes.size(); filled += count) {
    count = zip_fread(member.get(), &bytes[filled], bytes.size() - filled);
    if (count < 0) Fail(zip_file_strerror(member.get()));
  }
  bytes.pop_back();
  Require(filled == bytes.size(), "it does not have the size that the archive states");
  return bytes;
}

ArchivedArrays DecodeNpz(const std::filesystem::path& path, const Limits& limits) {
  const std::string bytes = ReadFile(path);
  Require(!bytes.empty(), "the file is empty");
  const Archive archive = Open(InMemory(bytes), ZIP_RDONLY);
  RequireWithinLimits(archive.get(), std::ssize(bytes), limits);
  ArchivedArrays arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* member = zip_get_name(archive.get(), index, 0);
    Require(member != nullptr, "an array has no name");
    std::string name = member;
    if (ExtensionOf(name) == kSuffix) name.resize(name.size() - kSuffix.size());
    const std::string place = Text("array \"", name, "\"");
    Require(!arrays.contains(name), place, ": it is there twice");
    arrays[name] = AboutFile(path, [&] {
      return Within(place, [&] { return DecodeNpy(ReadMember(archive.get(), index)); });
    });
  }
  return arrays;
}

void AddMember(zip_t* archive, const std::string& name, std::string_view bytes) {
  Source source = InMemory(bytes);
  const zip_int64_t index =
      zip_file_add(archive, (name + std::string(kSuffix)).c_str(), source.get(), ZIP_FL_ENC_UTF_8);
  if (index < 0) Fail(zip_strerror(archive));
  std::ignore = source.release();
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  // A fixed date keeps the bytes the same.
  constexpr zip_uint16_t kFirstOfJanuary1980 = 1 << 5 | 1;
  zip_file_set_dostime(archive, index, 0, kFirstOfJanuary1980, 0);
}

std::string EncodeNpz(const TensorPointers& tensors) {
  Require(!tensors.empty(), "there are no arrays to save");
  const Source memory = InMemory({});
  Archive archive = Open(memory, ZIP_TRUNCATE);
  std::deque<std::string> members;  // libzip reads them when the archive is closed.
  for (const auto& [name, tensor] : tensors) {
    Within(Text("array \"", name, "\""),
           [&] { AddMember(archive.get(), name, members.emplace_back(EncodeNpy(*tensor))); });
  }
  if (zip_close(archive.get()) != 0) Fail(zip_strerror(archive.get()));
  std::ignore = archive.release();
  zip_stat_t written;
  Require(zip_source_stat(memory.get(), &written) == 0 && zip_source_open(memory.get()) == 0,
          "cannot build the archive");
  std::string bytes(written.size, '\0');
  Require(zip_source_read(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes),
          "cannot build the archive");
  return bytes;
}

}  // namespace

void WriteNpz(const TensorPointers& tensors, const std::filesystem::path& path) {
  WriteFileAtomically(path, EncodeNpz(tensors));
}

}  // namespace internal

absl::StatusOr<NamedTensors> LoadNpz(const std::filesystem::path& path, const Limits& limits) {
  return internal::AllOrFirstError(
      internal::AboutFile(path, [&] { return internal::DecodeNpz(path, limits); }));
}

absl::StatusOr<ArchivedArrays> LoadEachArray(const std::filesystem::path& path,
                                             const Limits& limits) {
  return internal::AboutFile(path, [&] {
    return internal::ExtensionOf(path) == ".safetensors" ? internal::ReadSafetensors(path)
                                                         : internal::DecodeNpz(path, limits);
  });
}

absl::Status SaveNpz(const NamedTensors& tensors, const std::filesystem::path& path) {
  return internal::AboutFile(path,
                             [&] { internal::WriteNpz(internal::PointersTo(tensors), path); });
}

}  // namespace pullback
