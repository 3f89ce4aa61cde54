#pragma once

#include <set>

#include "io/frozen_weights.h"
#include "train/position.h"

namespace pullback::internal {

// A checkpoint is a safetensors file of the state. Its metadata has the format's version, the seed,
// the position and a checksum. These throw Error.
struct SavedRun {
  State state;
  Position position;
  FrozenWeights left_out = {};
};
// It leaves out those of `frozen` that still have their checksums.
void WriteCheckpoint(const State& state, const Position& position,
                     const std::filesystem::path& path, const FrozenWeights& frozen = {});
// What the file leaves out comes from `base`.
SavedRun ReadCheckpoint(const std::filesystem::path& path, const State& base = State());

// The folder of one run. While this lives, no other run can use it.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(CheckpointOptions options);

  // Checkpoints take these weights from `base`, for as long as they keep their present values.
  void LeaveOut(const State& base, const std::set<std::string>& frozen);
  // A run that resumes need not have begun with the weights that the first one began with.
  void LeaveOutOnlyAs(const SavedRun& resumed);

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
  State base_;
  FrozenWeights frozen_;
  std::unique_ptr<FILE, CloseFile> lock_;
};

}  // namespace pullback::internal
