// A module is one file, with a hard link for each of its kernels, which is named by a hash. It
// holds a checksum, and then the compiler, the image and the definitions, each after its length.
#include "cuda/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "absl/strings/str_cat.h"

namespace pullback::internal::cuda {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostBytes = 256 << 20;

std::string_view Setting(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

// The variable is the one that turns off the driver's own cache.
fs::path FindFolder() {
  fs::path caches = Setting("XDG_CACHE_HOME");
  if (!caches.is_absolute()) caches = fs::path(Setting("HOME")) / ".cache";
  if (!caches.is_absolute() || Setting("CUDA_CACHE_DISABLE") == "1") return {};
  std::error_code ignored;
  fs::create_directories(caches, ignored);
  fs::path folder = caches / "pullback-kernels";
  mkdir(folder.c_str(), S_IRWXU);
  return folder;
}

// What a file holds is run, so nobody else may be able to write it.
bool IsPrivate(const fs::path& path, mode_t type) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == type &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string Word(uint64_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string ChecksumOf(std::string_view bytes) {
  return Word(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string Pack(const std::string& compiler, const Module& module) {
  std::string bytes;
  const auto add = [&](const std::string& part) {
    absl::StrAppend(&bytes, Word(part.size()), part);
  };
  add(compiler);
  add(module.image);
  std::ranges::for_each(module.definitions, add);
  return ChecksumOf(bytes) + bytes;
}

// None of a damaged file.
std::vector<std::string> PartsOf(std::string_view file) {
  uint64_t size = 0;
  if (file.size() < sizeof(size) || !file.starts_with(ChecksumOf(file.substr(sizeof(size))))) {
    return {};
  }
  std::vector<std::string> parts;
  for (file.remove_prefix(sizeof(size)); file.size() >= sizeof(size);) {
    std::memcpy(&size, file.data(), sizeof(size));
    file.remove_prefix(sizeof(size) + parts.emplace_back(file.substr(sizeof(size), size)).size());
  }
  return parts;
}

}  // namespace

DiskCache::DiskCache(std::string compiler) : compiler_(std::move(compiler)), folder_(FindFolder()) {
  if (!IsPrivate(folder_, S_IFDIR)) folder_.clear();
}

fs::path DiskCache::PathOf(const std::string& definition) const {
  return folder_ / absl::StrCat(absl::Hex(std::hash<std::string>()(compiler_ + definition)));
}

std::optional<Module> DiskCache::Find(const std::string& definition) const {
  const fs::path path = PathOf(definition);
  std::error_code ignored;
  const uintmax_t size = fs::file_size(path, ignored);
  if (folder_.empty() || !IsPrivate(path, S_IFREG) || size > kMostBytes) return std::nullopt;
  std::string file(size, '\0');
  std::ifstream(path, std::ios::binary).read(file.data(), std::ssize(file));
  std::vector<std::string> parts = PartsOf(file);
  if (parts.size() < 2 || parts[0] != compiler_) return std::nullopt;
  Module module = {{parts.begin() + 2, parts.end()}, std::move(parts[1])};
  if (std::ranges::count(module.definitions, definition) == 0) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return module;
}

// A name appears only once its file is whole.
void DiskCache::Keep(const Module& module) const {
  std::string draft = folder_ / "draft-XXXXXX";
  const int descriptor = folder_.empty() ? -1 : mkstemp(draft.data());
  if (descriptor < 0) return;
  const std::string file = Pack(compiler_, module);
  const bool is_written = write(descriptor, file.data(), file.size()) == std::ssize(file);
  std::error_code ignored;
  if (close(descriptor) == 0 && is_written) {
    for (const std::string& definition : module.definitions) {
      fs::remove(PathOf(definition), ignored);
      fs::create_hard_link(draft, PathOf(definition), ignored);
    }
  }
  fs::remove(draft, ignored);
  Trim();
}

// What was used longest ago goes first.
void DiskCache::Trim() const {
  std::multimap<time_t, std::pair<fs::path, uintmax_t>, std::greater<>> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    struct stat status = {};
    if (lstat(entry->path().c_str(), &status) != 0 || status.st_nlink == 0) continue;
    files.emplace(status.st_mtime, std::pair(entry->path(), status.st_size / status.st_nlink));
  }
  for (uintmax_t bytes = 0; const auto& [time, file] : files) {
    bytes += file.second;
    if (bytes > kMostBytes) fs::remove(file.first, error);
  }
}

}  // namespace pullback::internal::cuda
