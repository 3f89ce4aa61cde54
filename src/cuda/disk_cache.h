// Compiled kernels that outlast the process, in the user's own cache folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace pullback::internal::cuda {

// Kernels that were compiled together.
struct Module {
  std::vector<std::string> definitions;
  std::string image;
};

// Many processes may use it at once. It only saves time, so whatever fails, is damaged or could
// have been written by another user counts as absent.
class DiskCache {
 public:
  // `compiler` is all that decides an image, apart from the definitions.
  explicit DiskCache(std::string compiler);

  // A module that has this definition among its own.
  std::optional<Module> Find(const std::string& definition) const;
  void Keep(const Module& module) const;

 private:
  std::filesystem::path PathOf(const std::string& definition) const;
  void Trim() const;

  std::string compiler_;
  std::filesystem::path folder_;  // Empty if there is none to use.
};

}  // namespace pullback::internal::cuda
