// The files that the fuzzers start from. With PULLBACK_KEEP_SEEDS set to a folder, they stay there.
#include <fstream>

#include "fuzz/exercise.h"
#include "ops/table/instance.h"
#include "support/regression.h"
#include "train/checkpoints.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

absl::Status Sow(const std::string& kind, const std::string& name, const std::string& bytes) {
  if (const char* kept = std::getenv("PULLBACK_KEEP_SEEDS")) {  // NOLINT(*-mt-unsafe)
    fs::create_directories(fs::path(kept) / kind);
    std::ofstream(fs::path(kept) / kind / name, std::ios::binary) << bytes;
  }
  return Exercise(kind, bytes);
}

TEST(FuzzSeeds, OfGraphsLoadAndRun) {
  const TempFolder folder;
  std::vector<absl::Status> failures;
  for (const table::Row& row : table::AllRows()) {
    table::Instance instance(row, kFloat32);
    instance.graph.Output("y", instance.result);
    for (const std::string kind : {"pb", "pbtxt", "onnx"}) {
      const fs::path path = folder / ("seed." + kind);
      if (!Save(instance.graph, path).ok()) continue;
      if (absl::Status status = Sow(kind, row.name, ReadWholeFile(path)); !status.ok()) {
        failures.push_back(status);
      }
    }
  }
  // The inputs are made up, so a few ops refuse them: a divisor is 0, or a loop does not end.
  EXPECT_THAT(failures, testing::SizeIs(testing::Lt(50)));
}

TEST(FuzzSeeds, OfArraysAndCheckpointsLoad) {
  const TempFolder folder;
  for (const DType dtype : {kFloat32, kFloat64, kInt32, kInt64, kBool, kFloat16, kInt8, kUint8}) {
    const NamedTensors tensors = {{"matrix", RandomTensor({2, 3}, 1, dtype)},
                                  {"scalar", Tensor(dtype, {})},
                                  {"empty", Tensor()}};
    Ok(SaveNpy(tensors.at("matrix"), folder / "npy"));
    Ok(SaveNpz(tensors, folder / "npz"));
    Ok(SaveSafetensors(tensors, folder / "safetensors"));
    for (const char* kind : {"npy", "npz", "safetensors"}) {
      Ok(Sow(kind, std::string(DTypeName(dtype)), ReadWholeFile(folder / kind)));
    }
  }
  Ok(Regression().Train({.checkpoints = {.folder = folder / "run"}}));
  const fs::path saved = folder / "run/best.safetensors";
  Ok(Sow("checkpoint", "file", ReadWholeFile(saved)));
  Ok(Sow("checkpoint", "position", internal::ReadCheckpoint(saved).position.ToText()));
}

TEST(FuzzSeeds, OfAdaptersLoad) {
  const TempFolder folder;
  Ok(SaveLora(Ok(AddLora(ModelToAdapt())), folder / "lora"));
  for (const fs::path& file : fs::directory_iterator(folder / "lora")) {
    EXPECT_EQ(Sow("adapters", file.filename(), ReadWholeFile(file)), absl::OkStatus());
  }
}

}  // namespace
}  // namespace pullback
