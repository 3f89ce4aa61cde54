#include <algorithm>

#include "c_api/dlpack_view.h"
#include "c_api/handles.h"

namespace pullback::internal {
namespace {

CompileOptions OptionsOf(const PullbackCompileOptions* given) {
  if (given == nullptr) return {};
  Require(given->struct_size == sizeof *given, "the options' struct_size must be ", sizeof *given,
          ", not ", given->struct_size);
  Require(given->reserved == 0, "the options' reserved field must be 0");
  Require(given->mode >= PULLBACK_DEFAULT_MODE && given->mode <= PULLBACK_TRAINING,
          "there is no mode ", given->mode);
  CompileOptions options = {.threads = given->threads, .check_finite = given->check_finite != 0};
  if (given->device != nullptr) options.device = given->device;
  if (given->mode != PULLBACK_DEFAULT_MODE) options.training = given->mode == PULLBACK_TRAINING;
  return options;
}

PullbackProgram CompileNamed(const Graph& graph, std::span<const char* const> names,
                             const CompileOptions& options) {
  Values outputs;
  for (const NamedValue& output : names.empty() ? graph.outputs() : FindEach(graph, names)) {
    outputs.push_back(output.value);
  }
  PullbackProgram handle = {Unwrap(Compile(graph, outputs, options))};
  for (const auto& [name, input] : graph.inputs()) {
    handle.input_names.push_back(name);
    handle.input_shapes.push_back(input.shape());
  }
  for (const Value output : outputs) handle.output_shapes.push_back(output.shape());
  return handle;
}

// Calls `visit` with the name and the tensor of each input.
void ForEachInput(const PullbackProgram& program, const char* const* names,
                  std::span<const DLTensor> inputs, const auto& visit) {
  Require(inputs.size() <= program.input_names.size(), "the graph has ", program.input_names.size(),
          " inputs, not ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Require(names == nullptr || names[i] != nullptr, "name ", i, " is null");
    const std::string_view name =
        names == nullptr ? std::string_view(program.input_names[i]) : names[i];
    Within([&] { return Text("input \"", name, "\""); }, [&] { visit(name, inputs[i]); });
  }
}

void Run(const PullbackProgram& program, const char* const* names, std::span<const DLTensor> inputs,
         std::span<const DLTensor> outputs) {
  absl::InlinedVector<Feed, 8> feeds;
  ForEachInput(program, names, inputs, [&](std::string_view name, const DLTensor& input) {
    feeds.emplace_back(name, ViewOf(input));
  });
  Require(outputs.size() == program.output_shapes.size(), "the program has ",
          program.output_shapes.size(), " outputs, not ", outputs.size());
  absl::InlinedVector<MutableTensorView, 8> views;
  for (const DLTensor& output : outputs) {
    Within([&] { return Text("output ", views.size()); }, [&] { views.push_back(ViewOf(output)); });
  }
  RequireOk(program.program.RunInto(feeds, views));
}

// A run checks the inputs in full.
DimBindings BindingsOf(const PullbackProgram& program, const char* const* names,
                       std::span<const DLTensor> inputs) {
  DimBindings bindings;
  ForEachInput(program, names, inputs, [&](std::string_view name, const DLTensor& input) {
    const auto found = std::ranges::find(program.input_names, name);
    Require(found != program.input_names.end(), "the graph has no such input");
    const Shape& declared = program.input_shapes[found - program.input_names.begin()];
    const Extents given = ShapeOf(input);
    Require(given.size() == declared.size(), "it must have the shape ", declared, ", not ", given);
    for (size_t axis = 0; axis < given.size(); ++axis) {
      if (declared[axis].is_name()) bindings.emplace(declared[axis].ToString(), given[axis]);
    }
  });
  return bindings;
}

void WriteOutputShape(const PullbackProgram& program, const DimBindings& bindings, size_t output,
                      int64_t* sizes, int32_t ndim) {
  Require(output < program.output_shapes.size(), "there is no output ", output);
  const Shape& shape = program.output_shapes[output];
  Require(ndim == std::ssize(shape), "output ", output, " has ", shape.size(), " axes, not ", ndim);
  for (size_t axis = 0; int64_t& size : SpanOf(sizes, shape.size(), "shape")) {
    const Dim bound = shape[axis++].Bind(bindings);
    Require(bound.is_known(), "output ", output, " has the shape ", shape,
            "; pass an input that binds its dimensions");
    Require(bound.size() >= 0, "the inputs are too small for output ", output, " of shape ", shape);
    size = bound.size();
  }
}

}  // namespace
}  // namespace pullback::internal

using pullback::internal::Guarded;
using pullback::internal::NotNull;
using pullback::internal::SpanOf;

PullbackError* pullback_compile(const PullbackGraph* graph, const char* const* outputs,
                                size_t output_count, const PullbackCompileOptions* options,
                                PullbackProgram** program) {
  return Guarded([&] {
    *NotNull(program, "program") = nullptr;
    *program = new PullbackProgram(pullback::internal::CompileNamed(
        NotNull(graph, "graph")->graph, SpanOf(outputs, output_count, "outputs"),
        pullback::internal::OptionsOf(options)));
  });
}

void pullback_program_free(PullbackProgram* program) { delete program; }

PullbackError* pullback_program_run(const PullbackProgram* program, const char* const* names,
                                    const DLTensor* inputs, size_t input_count,
                                    const DLTensor* outputs, size_t output_count) {
  return Guarded([&] {
    pullback::internal::Run(*NotNull(program, "program"), names,
                            SpanOf(inputs, input_count, "inputs"),
                            SpanOf(outputs, output_count, "outputs"));
  });
}

PullbackError* pullback_program_output_shape(const PullbackProgram* program,
                                             const char* const* names, const DLTensor* inputs,
                                             size_t input_count, size_t output, int64_t* shape,
                                             int32_t ndim) {
  return Guarded([&] {
    const pullback::DimBindings bindings = pullback::internal::BindingsOf(
        *NotNull(program, "program"), names, SpanOf(inputs, input_count, "inputs"));
    pullback::internal::WriteOutputShape(*program, bindings, output, shape, ndim);
  });
}
