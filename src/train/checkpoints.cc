#include "train/checkpoints.h"

#include <sys/file.h>

#include <ranges>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "graph/state_store.h"
#include "io/safetensors.h"

namespace pullback::internal {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 3;
constexpr int kVersionIfWhole = 2;
constexpr const char* kVersionKey = "pullback_checkpoint";
constexpr const char* kBest = "best.safetensors";

std::string ChecksumOf(const TensorPointers& tensors, Metadata metadata) {
  metadata.erase("crc32");
  uint32_t sum = 0;
  for (const auto& [key, value] : metadata) sum = Checksum(key + value, sum);
  for (const auto& [name, tensor] : tensors) sum = ChecksumOfTensor(name, *tensor, sum);
  return Text(sum);
}

// A file has only the dtypes in which its tensors are stored. `base` knows which stand for float32.
void TypeLike(StateStore& base, StateStore& read) {
  for (const auto& [name, tensor] : read.tensors) {
    if (IsHalfWidth(tensor.dtype()) && base.tensors.contains(name) &&
        base.TypeInGraphs(name).dtype == kFloat32) {
      read.narrow.insert(name);
      ++read.storage_version;
    }
  }
}

}  // namespace

void WriteCheckpoint(const State& state, const Position& position, const fs::path& path,
                     const FrozenWeights& frozen) {
  const auto lock = state.store().LockToRead();
  TensorPointers tensors;
  FrozenWeights left_out;
  for (const auto& [name, tensor] : state.store().tensors) {
    const auto found = frozen.find(name);
    if (found != frozen.end() && found->second == ChecksumOfWeight(state.store(), name)) {
      left_out.insert(*found);
    } else {
      tensors[name] = &tensor;
    }
  }
  Metadata metadata = {{kVersionKey, Text(left_out.empty() ? kVersionIfWhole : kFormatVersion)},
                       {"seed", Text(state.seed())},
                       {"position", position.ToText()}};
  WriteFrozen(left_out, metadata);
  metadata["crc32"] = ChecksumOf(tensors, metadata);
  Within(path.string(), [&] { WriteSafetensors(tensors, metadata, path); });
}

SavedRun ReadCheckpoint(const fs::path& path, const State& base) {
  return Within(path.string(), [&] {
    SafetensorsFile file(path);
    int version = 0;
    uint64_t seed = 0;
    Require(absl::SimpleAtoi(file.metadata[kVersionKey], &version) &&
                absl::SimpleAtoi(file.metadata["seed"], &seed),
            "it is not a checkpoint");
    if (version > kFormatVersion) {
      throw Error(Text("checkpoint version ", version, " is newer than this Pullback"),
                  absl::StatusCode::kUnimplemented);
    }
    const State state(seed);
    TensorPointers tensors;
    for (const auto& [name, entry] : file.entries) {
      tensors[name] = &(state.store().tensors[name] = file.Read(entry));
    }
    Require(ChecksumOf(tensors, file.metadata) == file.metadata["crc32"],
            "it is damaged: its checksum is wrong");
    const FrozenWeights left_out = ReadFrozen(file.metadata);
    RequireSameFrozen(left_out, base);
    const auto lock = base.store().LockToRead();
    for (const auto& [name, sum] : left_out) state.store().tensors[name] = base.store().At(name);
    TypeLike(base.store(), state.store());
    return SavedRun{state, Position::FromText(file.metadata["position"]), left_out};
  });
}

CheckpointFolder::CheckpointFolder(CheckpointOptions options) : options_(std::move(options)) {
  const std::string name = options_.folder.string();
  Require(options_.keep >= 1, "at least one checkpoint must be kept");
  std::error_code error;
  fs::create_directories(options_.folder, error);
  lock_.reset(std::fopen(name.c_str(), "re"));
  Require(!error && lock_ != nullptr, name, ": cannot make or open the folder: ", error.message());
  Require(flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK, name,
          ": another run is using it");
  // A run that was killed may have left half a file.
  for (const fs::directory_entry& entry : fs::directory_iterator(options_.folder, error)) {
    const fs::path& path = entry.path();
    if (path.filename().string().starts_with(AtomicFile::kDraftPrefix) &&
        path.extension() == ".tmp") {
      fs::remove(path, error);
    }
  }
}

void CheckpointFolder::LeaveOut(const State& base, const std::set<std::string>& frozen) {
  base_ = base;
  const auto lock = base.store().LockToRead();
  for (const std::string& name : frozen) {
    frozen_[name] = ChecksumOfWeight(base.store(), name);
  }
}

void CheckpointFolder::LeaveOutOnlyAs(const SavedRun& resumed) {
  std::erase_if(frozen_,
                [&](const auto& entry) { return !resumed.left_out.contains(entry.first); });
}

std::map<int64_t, fs::path> CheckpointFolder::ByStep() const {
  std::map<int64_t, fs::path> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(options_.folder, error)) {
    const std::string name = entry.path().filename();
    absl::string_view number = name;
    if (int64_t step = 0; absl::ConsumePrefix(&number, "step-") &&
                          absl::ConsumeSuffix(&number, ".safetensors") &&
                          absl::SimpleAtoi(number, &step)) {
      found[step] = entry;
    }
  }
  return found;
}

// Any of a later step are damaged ones, which the run will replace when it gets there.
void CheckpointFolder::SaveLatest(const State& state, const Position& position) const {
  WriteCheckpoint(state, position,
                  options_.folder / absl::StrFormat("step-%09d.safetensors", position.step),
                  frozen_);
  const std::map<int64_t, fs::path> all = ByStep();
  std::error_code ignored;
  for (int kept = 0; const auto& [step, path] : std::views::reverse(all)) {
    if (step <= position.step && ++kept > options_.keep) fs::remove(path, ignored);
  }
}

void CheckpointFolder::SaveBest(const State& state, const Position& position) const {
  WriteCheckpoint(state, position, options_.folder / kBest, frozen_);
}

void CheckpointFolder::SetAsideAfter(const Position& position) const {
  const auto set_aside = [&](const fs::path& path) {
    std::error_code error;
    fs::rename(path, options_.folder / ("diverged-" + path.filename().string()), error);
    Require(!error, path.string(), ": cannot rename it: ", error.message());
  };
  if (position.best_epoch == 0 && HasBest()) set_aside(options_.folder / kBest);
  for (const auto& [step, path] : ByStep()) {
    if (step > position.step) set_aside(path);
  }
}

std::optional<SavedRun> CheckpointFolder::ReadLatest(
    absl::FunctionRef<void(const std::string&)> warn, int64_t last_step) const {
  std::map<int64_t, fs::path> all = ByStep();
  all.erase(all.upper_bound(last_step), all.end());
  for (const auto& [step, path] : std::views::reverse(all)) {
    try {
      return ReadCheckpoint(path, base_);
    } catch (const Error& error) {
      if (step == all.begin()->first || error.code != absl::StatusCode::kInvalidArgument) throw;
      warn(Text(std::string(error.ToStatus().message()), "; trying the one before"));
    }
  }
  return std::nullopt;
}

bool CheckpointFolder::HasBest() const {
  std::error_code absent;
  return fs::exists(options_.folder / kBest, absent);
}

SavedRun CheckpointFolder::ReadBest() const {
  return ReadCheckpoint(options_.folder / kBest, base_);
}

}  // namespace pullback::internal
