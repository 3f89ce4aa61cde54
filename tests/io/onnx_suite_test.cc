// ONNX's own operator tests. They are read from Debian's libonnx-testdata, or from the folder that
// PULLBACK_ONNX_SUITE names.
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "base/error.h"
#include "io/onnx/tensors.h"
#include "paths.h"
#include "support/testing.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

fs::path Suite() {
  const char* chosen = std::getenv("PULLBACK_ONNX_SUITE");  // NOLINT(*-mt-unsafe)
  return chosen != nullptr ? chosen : "/usr/share/libonnx-testdata/data";
}

std::string Version() { return fs::exists(Suite() / "node/test_attention_3d") ? "1.21" : "1.12"; }

// These expect NumPy's own random draws, a cast to bfloat16 that truncates, corners that are
// aligned beyond the result, or a quantized product that wraps around. ONNX Runtime gives something
// else.
bool IsExempt(const std::string& name) {
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  const bool draws = has("bernoulli") || (has("training_dropout") && !has("zero_ratio"));
  const bool wraps = has("qlinearmatmul") && has("_int8");
  return draws || wraps || (has("downsample_scales") && has("align_corners")) ||
         (has("FLOAT_to_BFLOAT16") && Version() == "1.12");
}

template <typename Message>
Message Parsed(const fs::path& path) {
  Message message;
  EXPECT_TRUE(message.ParseFromString(ReadWholeFile(path))) << path;
  return message;
}

// NumPy has no bfloat16, so old tests store its bits as uint16.
std::vector<Tensor> ReadTensors(const fs::path& folder, const std::string& kind) {
  std::vector<Tensor> tensors;
  for (fs::path path; fs::exists(path = folder / "test_data_set_0" /
                                        (kind + "_" + std::to_string(tensors.size()) + ".pb"));) {
    auto message = Parsed<onnx::TensorProto>(path);
    if (message.data_type() == onnx::TensorProto::UINT16) {
      message.set_data_type(onnx::TensorProto::BFLOAT16);
    }
    tensors.push_back(internal::CatchErrors([&] {
                        return internal::ReadOnnxTensor(message, path);
                      }).value_or(Tensor()));
  }
  return tensors;
}

NamedTensors InputsOf(const fs::path& folder) {
  const auto model = Parsed<onnx::ModelProto>(folder / "model.onnx");
  std::vector<Tensor> given = ReadTensors(folder, "input");
  NamedTensors inputs;
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    const bool stored =
        std::ranges::count(model.graph().initializer(), input.name(), &onnx::TensorProto::name) > 0;
    if (!stored && inputs.size() < given.size()) {
      inputs.emplace(input.name(), std::move(given[inputs.size()]));
    }
  }
  return inputs;
}

std::vector<Feed> FeedsFor(const Graph& graph, const NamedTensors& inputs) {
  std::vector<Feed> feeds;
  for (const NamedValue& input : graph.inputs()) {
    // CastLike needs only its dtype, and two cases give it in the wrong shape.
    if (input.name != "like") feeds.emplace_back(input.value, inputs.at(input.name));
  }
  return feeds;
}

void ExpectOutputs(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].dtype(), expected[i].dtype());
    ASSERT_EQ(actual[i].shape(), expected[i].shape());
    EXPECT_TRUE(
        Near(actual[i], expected[i].ToDoubles(), actual[i].dtype() == kFloat16 ? 2e-3 : 1e-4))
        << "output " << i;
  }
}

// The suite's inputs are often whole numbers, which lie on ties and kinks, so they are moved a
// little.
void ExpectRightGradients(const Graph& graph, NamedTensors inputs, bool above_one = false) {
  for (uint64_t seed = 0; auto& [name, tensor] : inputs) {
    if (!IsFloat(tensor.dtype())) continue;
    const Numbers nudges = RandomTensor(tensor.shape(), ++seed, kFloat64, 0.001, 0.03).ToDoubles();
    Numbers moved = tensor.ToDoubles();
    for (size_t i = 0; i < moved.size(); ++i) {
      moved[i] = std::isfinite(moved[i]) ? moved[i] * (1 - nudges[i]) + nudges[i] / 4 : 0.5;
      if (above_one) moved[i] = 1.1 + std::abs(moved[i]);
    }
    tensor = MakeTensor(tensor.shape(), moved, tensor.dtype());
  }
  // An output that is infinite wherever it is taken, such as masked scores, has no slope to check.
  const std::vector<Tensor> results = Ok(Ok(CompileOutputs(graph)).Run(FeedsFor(graph, inputs)));
  Values outputs;
  for (size_t i = 0; const NamedValue& output : graph.outputs()) {
    const bool infinite =
        std::ranges::any_of(results[i++].ToDoubles(), [](double y) { return std::isinf(y); });
    if (IsFloat(output.value.dtype()) && !infinite) outputs.push_back(output.value);
  }
  if (outputs.empty()) return;
  const auto report = CheckGradients(graph, outputs, FeedsFor(graph, inputs),
                                     {.order = 1, .most_elements = 8, .directions = 2});
  const bool outside_the_domain = testing::Value(report, FailsWith("finite"));
  if (outside_the_domain && !above_one) return ExpectRightGradients(graph, inputs, true);
  if (!report.ok()) {
    EXPECT_THAT(report, FailsWith("no float output depends"));
    return;
  }
  EXPECT_TRUE(report->passed) << report->ToString();
}

// A case either passes or is refused when it is loaded.
std::set<std::string> PassingCases(const std::string& group) {
  std::set<std::string> passing;
  for (const fs::directory_entry& folder : fs::directory_iterator(Suite() / group)) {
    const std::string name = folder.path().filename();
    if (IsExempt(name)) continue;
    SCOPED_TRACE(name);
    const NamedTensors inputs = InputsOf(folder);
    const absl::StatusOr<Graph> graph = Load(folder.path() / "model.onnx", {.inputs = inputs});
    if (!graph.ok()) {
      EXPECT_THAT(graph,
                  testing::AnyOf(FailsWith("not supported"), FailsWith("depend on the data")));
      continue;
    }
    const absl::StatusOr<Program> program =
        CompileOutputs(*graph, {.training = name.find("training") != std::string::npos});
    const auto results = program.ok() ? program->Run(FeedsFor(*graph, inputs)) : program.status();
    EXPECT_TRUE(results.ok()) << results.status();
    if (!results.ok()) continue;
    ExpectOutputs(*results, ReadTensors(folder, "output"));
    ExpectRightGradients(*graph, inputs);
    passing.insert(name);
  }
  return passing;
}

TEST(OnnxSuite, TheListedOperatorCasesPassAndTheOthersAreRefusedByName) {
  std::ifstream file(PULLBACK_SOURCE_DIR "/tests/io/onnx_suite/passing-" + Version() + ".txt");
  std::set<std::string> listed(std::istream_iterator<std::string>(file), {});
  for (const std::string& name : PassingCases("node")) {
    EXPECT_EQ(listed.erase(name), 1) << name << " passes, and belongs in the list";
  }
  EXPECT_THAT(listed, testing::IsEmpty()) << "these no longer pass";
}

TEST(OnnxSuite, EveryPyTorchCasePasses) {
  EXPECT_EQ(PassingCases("pytorch-converted").size() + PassingCases("pytorch-operator").size(),
            117);
}

}  // namespace
}  // namespace pullback
