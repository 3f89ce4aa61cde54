#include "support/testing.h"

#include <cmath>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"
#include "base/philox.h"
#include "graph/function.h"
#include "graph/signature.h"
#include "passes/expand.h"
#include "reference/evaluate.h"

namespace pullback {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

AssertionResult Near(const Numbers& actual, const Numbers& expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (std::isfinite(e) && std::abs(a - e) <= tolerance * std::max(1.0, std::abs(e))) continue;
    return AssertionFailure() << "element " << i << " is " << a << ", not " << e;
  }
  return AssertionSuccess();
}

AssertionResult SameBits(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  if (a.size() != b.size()) return AssertionFailure() << "the counts differ";
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].dtype() != b[i].dtype() || a[i].shape() != b[i].shape() ||
        std::memcmp(a[i].data(), b[i].data(), a[i].byte_size()) != 0) {
      return AssertionFailure() << "tensor " << i << " differs: " << ToString(a[i]) << " and "
                                << ToString(b[i]);
    }
  }
  return AssertionSuccess();
}

Tensor MakeTensor(const Extents& shape, const Numbers& values, DType dtype) {
  const TensorView view(values, shape);
  Ok(view.Validate());
  return Tensor(view).Cast(dtype);
}

Tensor RandomTensor(const Extents& shape, uint64_t seed, DType dtype, double low, double high) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  Numbers values(ElementCount(shape));
  for (double& value : values) {
    value = IsFloat(dtype) ? uniform(random) : std::floor(uniform(random));
  }
  return MakeTensor(shape, values, dtype);
}

Numbers Densified(const SparsityPattern& pattern, const Tensor& values) {
  Numbers dense(static_cast<size_t>(pattern.rows) * pattern.columns);
  const Numbers nonzeros = values.ToDoubles();
  for (int column = 0; column < pattern.columns; ++column) {
    for (int k = pattern.column_starts[column]; k < pattern.column_starts[column + 1]; ++k) {
      dense[pattern.row_indices[k] * pattern.columns + column] = nonzeros[k];
    }
  }
  return dense;
}

std::vector<Tensor> Compute(const Graph& graph, const Values& outputs, Feeds inputs,
                            const CompileOptions& options) {
  return Ok(Ok(Compile(graph, outputs, options)).Run(inputs));
}

std::vector<Tensor> ComputePlainly(const Graph& graph, const Values& outputs, Feeds inputs,
                                   bool training) {
  Ok(graph.status());
  const State state = graph.state();
  internal::Environment environment = {.key = internal::FoldKey(state.seed(), state.step()),
                                       .training = training};
  for (const Feed& feed : inputs) environment.named.emplace(feed.name, Tensor(feed.data));
  for (const std::string& name : state.Names()) {
    environment.named.emplace(name, Ok(state.Get(name)));
  }
  const internal::Signature signature = internal::SignatureOfInputs(graph);
  return Ok(internal::CatchErrors([&] {
    const internal::Function stored = ExtractFunction(graph.builder(), outputs);
    std::vector<Tensor> results;
    for (internal::Evaluated& result :
         Evaluate(Expand(stored, signature.Bind(signature.Match(inputs)), graph.builder().ops()),
                  environment)) {
      results.push_back(std::move(result.tensor));
    }
    return results;
  }));
}

AssertionResult GraphTest::Gives(Value value, const Numbers& expected, double tolerance) {
  AssertionResult result = Near(ComputePlainly(graph, {value})[0], expected, tolerance);
  if (!result) return result << " in the plain evaluator";
  for (const std::string& set : InstructionSets()) {
    for (const bool fuse : {true, false}) {
      result = Near(Compute(graph, {value}, {}, {.instruction_set = set, .fuse = fuse})[0],
                    expected, tolerance);
      if (!result) return result << (fuse ? ", fused on " : ", unfused on ") << set;
    }
  }
  return result;
}

absl::Status GraphTest::RunStatus(Value value, const CompileOptions& options) {
  const absl::StatusOr<Program> program = Compile(graph, {value}, options);
  return program.ok() ? program->Run().status() : program.status();
}

TempFolder::TempFolder()
    : path_(std::filesystem::temp_directory_path() /
            ("pullback-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directory(path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::Write(const std::string& name,
                                        const std::string& contents) const {
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

std::string ReadWholeFile(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

}  // namespace pullback
