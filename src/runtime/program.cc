#include "pullback/program.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "ops/print.h"
#include "pullback/routine.h"
#include "runtime/dense_run.h"
#include "runtime/describe_program.h"
#include "runtime/finite_check.h"
#include "runtime/prepared_run.h"
#include "runtime/program_variants.h"

namespace pullback {
namespace internal {
namespace {

std::shared_ptr<const ProgramVariants> BuildProgram(const Graph& graph, const Values& outputs,
                                                    const CompileOptions& options) {
  RequireOk(graph.status());
  Require(!outputs.empty(), "there are no outputs to compute");
  Require(options.threads >= 0, "the number of threads cannot be ", options.threads);
  auto [source, signature] =
      DescribeProgram(graph, outputs, options.training, "CompileOptions::training");
  source.fuse = options.fuse;
  source.memory_budget = options.memory_budget;
  if (std::ranges::any_of(source.function.nodes, Prints)) {
    source.function = WithPrinting(source.function, source.ops);
  }
  if (options.check_finite) source.function = WithFiniteResults(source.function, source.ops);
  return std::make_shared<const ProgramVariants>(
      graph, Description{std::move(source), std::move(signature)}, options);
}

const ProgramVariants& Open(const std::shared_ptr<const ProgramVariants>& compiled) {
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
  return CatchErrors([&] {
    return Open(compiled_).On(options.state, [&](const auto& p) { return p.Run(inputs, options); });
  });
}

absl::Status Program::RunInto(Feeds inputs, absl::Span<const MutableTensorView> outputs,
                              const RunOptions& options) const {
  return CatchErrors([&] {
    Open(compiled_).On(options.state, [&](const auto& p) { p.RunInto(inputs, outputs, options); });
  });
}

absl::Status Program::Enqueue(Feeds inputs, absl::Span<const MutableTensorView> outputs,
                              const RunOptions& options) const {
  return CatchErrors([&] {
    Open(compiled_).On(options.state, [&](const auto& p) { p.Enqueue(inputs, outputs, options); });
  });
}

absl::Status Program::Flush() const {
  return CatchErrors([&] { Open(compiled_).Flush(); });
}

absl::StatusOr<Runner> Program::Prepare(Feeds inputs, absl::Span<const MutableTensorView> outputs,
                                        const State* state) const {
  return CatchErrors([&] {
    const auto variant = Open(compiled_).For(state);
    internal::Require(!variant->is_on_gpu(),
                      "a Runner works on the CPU only; use Enqueue on a GPU");
    return Runner(std::make_unique<internal::PreparedRun>(variant, inputs, outputs, state));
  });
}

absl::StatusOr<PlanSummary> Program::Summarize(const DimBindings& dims) const {
  return CatchErrors([&] { return Open(compiled_).For(nullptr)->Summarize(dims); });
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
