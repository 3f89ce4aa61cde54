// Files that each version of the formats has written, and the results that they gave then. They are
// never changed: a new version adds a folder of its own. docs/format.md says how.
#include "ops/table/instance.h"
#include "paths.h"
#include "support/regression.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

NamedTensors ResultsOf(const Graph& graph) {
  std::vector<Tensor> results = Ok(Ok(CompileOutputs(graph, {.training = true})).Run());
  NamedTensors named;
  for (size_t i = 0; const NamedValue& output : graph.outputs()) {
    named.emplace(output.name, std::move(results[i++]));
  }
  return named;
}

// One row in `every` of the op table, with its inputs in the state.
Graph TableAsOneGraph(size_t every) {
  Graph graph(State(7));
  const table::Rows rows = table::AllRows();
  for (size_t i = 0; i < rows.size(); i += every) {
    const NameScope scope(graph, rows[i].name);
    Values inputs;
    for (const Tensor& data : table::Instance(rows[i], kFloat32).data) {
      inputs.push_back(graph.Variable("x" + std::to_string(inputs.size()), data));
    }
    graph.Output("y", rows[i].build(inputs));
  }
  // It is too large to lie inside the message of a binary file.
  if (every == 1) graph.Output("large", Sum(graph.Parameter("large", {33, 33}, HeNormal())));
  graph.Output("narrow", Sum(graph.Parameter("halves", {5}, HeNormal())));
  Ok(graph.state().StoreAs("halves", kBFloat16));
  return graph;
}

// From a checkpoint in the middle of the second epoch, if the folder has one.
NamedTensors TrainedWeights(const fs::path& checkpoints, int64_t last_step) {
  const Regression model(LossReduce::kMeanByWeight, 0.2);
  Ok(model.Train({.epochs = 3,
                  .batch = {.size = 8},
                  .on_step = [&](const TrainReport& report) { return report.step < last_step; },
                  .checkpoints = {.folder = checkpoints, .keep = 1}}));
  return {{"weights", Tensor(TensorView(WeightsOf(model.graph)))}};
}

void ExpectAsStored(const NamedTensors& actual, const fs::path& stored) {
  const NamedTensors expected = Ok(LoadSafetensors(stored));
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    EXPECT_EQ(actual.at(name).dtype(), tensor.dtype()) << name;
    EXPECT_EQ(actual.at(name).shape(), tensor.shape()) << name;
    EXPECT_TRUE(Near(actual.at(name), tensor.ToDoubles(), 5e-5)) << name;
  }
}

TEST(StoredFiles, OfEveryVersionGiveTheirResults) {
  int versions = 0;
  for (const auto& entry : fs::directory_iterator(PULLBACK_SOURCE_DIR "/tests/io/stored")) {
    const fs::path& folder = entry.path();
    SCOPED_TRACE(folder);
    for (const std::string name : {"graph.pb", "graph.pbtxt"}) {
      ExpectAsStored(ResultsOf(Ok(Load(folder / name))), folder / (name + ".safetensors"));
    }
    const TempFolder copy;
    fs::copy(folder / "checkpoints", copy / "checkpoints");
    // Any step is past step 0, so this takes just one: the right one only if it has resumed.
    ExpectAsStored(TrainedWeights(copy / "checkpoints", 0), folder / "resumed.safetensors");
    ++versions;
  }
  EXPECT_GT(versions, 0);
}

TEST(StoredFiles, DISABLED_WriteThoseOfThisVersionHere) {
  for (const auto& [name, every] :
       std::map<std::string, size_t>{{"graph.pb", 1}, {"graph.pbtxt", 25}}) {
    ASSERT_FALSE(fs::exists(name));
    const Graph graph = TableAsOneGraph(every);
    Ok(Save(graph, name));
    Ok(SaveSafetensors(ResultsOf(graph), name + ".safetensors"));
  }
  TrainedWeights("checkpoints", 8);
  Ok(SaveSafetensors(TrainedWeights("", 9), "resumed.safetensors"));
}

}  // namespace
}  // namespace pullback
