#include "fuzz/exercise.h"

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/error.h"
#include "support/regression.h"
#include "train/checkpoints.h"

namespace pullback {
namespace {

using internal::Unwrap;

constexpr Limits kLimits = {
    .rank = 32, .nesting = 64, .nodes = 5000, .archive_expansion = 2000, .memory_bytes = 4 << 20};

// A graph may rightly run for ever.
absl::Status RunBriefly(const Graph& graph, const Values& outputs, Feeds feeds) {
  const Program program = Unwrap(Compile(graph, outputs, {.training = true, .threads = 1}));
  std::stop_source source;
  const std::jthread timer([&](const std::stop_token& finished) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, finished, std::chrono::milliseconds(50),
                                           [] { return false; });
    source.request_stop();
  });
  return program.Run(feeds, {.stop = source.get_token()}).status();
}

absl::Status UseGraph(const Graph& graph, const TempFolder& folder) {
  std::deque<Tensor> data;
  std::vector<Feed> feeds;
  Values wrt;
  int64_t elements = 0;
  for (const auto& [name, value] : graph.inputs()) {
    Extents shape;
    for (const Dim& dim : value.shape()) shape.push_back(dim.is_known() ? dim.size() : 3);
    internal::Require(ElementCount(shape) <= 10'000 && (elements += ElementCount(shape)) <= 10'000,
                      "the inputs are large");
    feeds.emplace_back(value, data.emplace_back(RandomTensor(shape, 1, value.dtype(), 0, 2)));
    if (IsFloat(value.dtype())) wrt.push_back(value);
  }
  Values outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(output.value);
  ToDot(graph);
  Ok(Save(graph, folder / "again.pb"));
  absl::Status status = RunBriefly(graph, outputs, feeds);
  if (status.ok() && !wrt.empty() && IsFloat(outputs[0].dtype())) {
    status = RunBriefly(
        graph, Grad(outputs[0], wrt, {.upstream = outputs[0], .zeros_if_unused = true}), feeds);
  }
  return status;
}

// The checksum would stop nearly every change, so the bytes are also tried as the position in a
// checkpoint that is whole.
absl::Status Resume(const std::string& bytes, const TempFolder& folder) {
  const Regression model;
  std::filesystem::create_directory(folder / "run");
  const std::filesystem::path file = folder.Write("run/step-1.safetensors", bytes);
  if (bytes.starts_with('{')) {
    Ok(model.Train({.epochs = 0}));
    internal::WriteCheckpoint(model.graph.state(), internal::Position::FromText(bytes), file);
  }
  return model
      .Train({.epochs = 3, .monitor = {.patience = 2}, .checkpoints = {.folder = folder / "run"}})
      .status();
}

// The bytes take the place of the settings or of the tensors, in a folder that is otherwise right.
absl::Status Adapt(const std::string& bytes, const TempFolder& folder) {
  const Graph model = ModelToAdapt();
  Ok(SaveLora(Ok(AddLora(ModelToAdapt())), folder / "lora"));
  folder.Write(
      bytes.starts_with('{') ? "lora/adapter_config.json" : "lora/adapter_model.safetensors",
      bytes);
  const Graph adapted = Unwrap(LoadLora(model, folder / "lora"));
  internal::RequireOk(MergeLora(adapted).status());
  return UseGraph(adapted, folder);
}

absl::Status ReadAndUse(const std::string& kind, const std::string& bytes) {
  const TempFolder folder;
  if (kind == "checkpoint") return Resume(bytes, folder);
  if (kind == "adapters") return Adapt(bytes, folder);
  const std::filesystem::path file = folder.Write("input." + kind, bytes);
  NamedTensors tensors;
  if (kind == "npy") {
    tensors["x"] = Unwrap(LoadNpy(file));
  } else if (kind == "npz" || kind == "safetensors") {
    tensors = Unwrap(kind == "npz" ? LoadNpz(file, kLimits) : LoadSafetensors(file));
  } else {
    return UseGraph(Unwrap(Load(file, {.limits = kLimits})), folder);
  }
  Graph graph;
  Values sums;
  for (const auto& [name, tensor] : tensors) {
    ToString(tensor);
    sums.push_back(Sum(Cast(graph.Variable(name, tensor), kFloat32)));
  }
  return RunBriefly(graph, sums, {});
}

}  // namespace

Graph ModelToAdapt() {
  Graph graph(State(), StandardOps(), kLimits);
  const Value x = graph.Input("x", kFloat32, {"n", 3});
  graph.Output("y", MatMul(x, graph.Parameter("layer.weight", RandomTensor({3, 2}, 1))));
  return graph;
}

absl::Status Exercise(const std::string& kind, const std::string& bytes) {
  return internal::CatchErrors([&] { internal::RequireOk(ReadAndUse(kind, bytes)); });
}

}  // namespace pullback
