#include "pullback/program.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "ops/print.h"
#include "pullback/routine.h"
#include "runtime/compiled_program.h"
#include "runtime/dense_run.h"
#include "runtime/describe_program.h"
#include "runtime/finite_check.h"
#include "runtime/prepared_run.h"

namespace pullback {
namespace internal {
namespace {

// A program keeps its graph's nodes, since a run may name its inputs by their values.
struct WithGraph {
  template <typename... Arguments>
  explicit WithGraph(std::shared_ptr<const Builder> graph, Arguments&&... arguments)
      : graph(std::move(graph)), program(std::forward<Arguments>(arguments)...) {}

  std::shared_ptr<const Builder> graph;
  CompiledProgram program;
};

std::shared_ptr<const CompiledProgram> BuildProgram(const Graph& graph, const Values& outputs,
                                                    const CompileOptions& options) {
  RequireOk(graph.status());
  Require(!outputs.empty(), "there are no outputs to compute");
  Require(options.threads >= 0, "the number of threads cannot be ", options.threads);
  auto [source, signature] =
      DescribeProgram(graph, outputs, options.training, "CompileOptions::training");
  source.fuse = options.fuse;
  if (std::ranges::any_of(source.function.nodes, Prints)) {
    source.function = WithPrinting(source.function, source.ops);
  }
  if (options.check_finite) source.function = WithFiniteResults(source.function, source.ops);
  const auto owner =
      std::make_shared<const WithGraph>(graph.builder().shared_from_this(), std::move(source),
                                        std::move(signature), graph.state(), options);
  return {owner, &owner->program};
}

const CompiledProgram& Open(const std::shared_ptr<const CompiledProgram>& compiled) {
  Require(compiled != nullptr, "the program has been moved from");
  return *compiled;
}

std::string_view InputName(Value input) {
  const bool is_input = input.ok() && NodeOf(input).op->primitive == Primitive::kInput;
  return is_input ? std::string_view(LeafName(NodeOf(input))) : "(a Value that is not an input)";
}

}  // namespace
}  // namespace internal

using internal::CatchErrors;
using internal::Open;

Feed::Feed(Value input, TensorView data)
    : name(internal::InputName(input)), data(std::move(data)) {}

Feed& Feed::operator=(const Feed& other) {
  if (this == &other) return *this;
  name = other.name;
  data = other.data;
  if (other.holds_scalar()) HoldScalar();
  return *this;
}

void Feed::HoldScalar() {
  std::memcpy(&scalar_, data.data(), SizeOf(data.dtype()));
  data = {data.dtype(), &scalar_, data.shape(), data.strides()};
}

absl::StatusOr<std::vector<Tensor>> Program::Run(Feeds inputs, const RunOptions& options) const {
  return CatchErrors([&] { return Open(compiled_).Run(inputs, options); });
}

absl::Status Program::RunInto(Feeds inputs, absl::Span<const MutableTensorView> outputs,
                              const RunOptions& options) const {
  return CatchErrors([&] { Open(compiled_).RunInto(inputs, outputs, options); });
}

absl::Status Program::Enqueue(Feeds inputs, absl::Span<const MutableTensorView> outputs,
                              const RunOptions& options) const {
  return CatchErrors([&] { Open(compiled_).Enqueue(inputs, outputs, options); });
}

absl::Status Program::Flush() const {
  return CatchErrors([&] { Open(compiled_).Flush(); });
}

absl::StatusOr<Runner> Program::Prepare(Feeds inputs, absl::Span<const MutableTensorView> outputs,
                                        const State* state) const {
  return CatchErrors([&] {
    internal::Require(!Open(compiled_).is_on_gpu(),
                      "a Runner works on the CPU only; use Enqueue on a GPU");
    return Runner(std::make_unique<internal::PreparedRun>(compiled_, inputs, outputs, state));
  });
}

absl::StatusOr<PlanSummary> Program::Summarize(const DimBindings& dims) const {
  return CatchErrors([&] { return Open(compiled_).Summarize(dims); });
}

absl::StatusOr<Program> Compile(const Graph& graph, const Values& outputs,
                                const CompileOptions& options) {
  return CatchErrors([&] { return Program(internal::BuildProgram(graph, outputs, options)); });
}

absl::StatusOr<Routine> CompileRoutine(const Graph& graph, const Values& outputs,
                                       const CompileOptions& options) {
  return CatchErrors([&] {
    return Routine(
        std::make_shared<internal::DenseRun>(internal::BuildProgram(graph, outputs, options)));
  });
}

absl::StatusOr<Program> CompileOutputs(const Graph& graph, const CompileOptions& options) {
  Values outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(output.value);
  return Compile(graph, outputs, options);
}

std::vector<std::string> InstructionSets() {
  std::vector<std::string> names;
  for (const internal::InstructionSet& set : internal::AvailableInstructionSets()) {
    names.push_back(set.name);
  }
  return names;
}

}  // namespace pullback
