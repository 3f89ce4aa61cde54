#pragma once

#include "io/file.h"
#include "train/position.h"

namespace pullback::internal {

// A checkpoint is a safetensors file of the whole state. Its metadata has the format's version, the
// seed, the position and a checksum. These throw Error.
struct SavedRun {
  State state;
  Position position;
};
void WriteCheckpoint(const State& state, const Position& position,
                     const std::filesystem::path& path);
SavedRun ReadCheckpoint(const std::filesystem::path& path);

// Of a tensor's name, type and elements, going on from `sum`.
uint32_t ChecksumOfTensor(const std::string& name, const Tensor& tensor, uint32_t sum);

// The folder of one run. While this lives, no other run can use it.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(CheckpointOptions options);

  // Older ones are removed only once the new one is whole.
  void SaveLatest(const State& state, const Position& position) const;
  void SaveBest(const State& state, const Position& position) const;

  // Renames those that come after the position, so that no run resumes them.
  void SetAsideAfter(const Position& position) const;

  // The newest up to `last_step` that is not damaged, or nothing if there are none at all. `warn`
  // hears of the others.
  std::optional<SavedRun> ReadLatest(absl::FunctionRef<void(const std::string&)> warn,
                                     int64_t last_step = INT64_MAX) const;
  bool HasBest() const;
  SavedRun ReadBest() const;

 private:
  std::map<int64_t, std::filesystem::path> ByStep() const;

  CheckpointOptions options_;
  std::unique_ptr<FILE, CloseFile> lock_;
};

}  // namespace pullback::internal
