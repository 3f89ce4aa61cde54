#include "codegen/c/built_c.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/match.h"
#include "base/error.h"
#include "base/type.h"

namespace pullback {
namespace {

using internal::Text;

// The workspace starts as garbage in every run.
std::string Driver(size_t array_count, bool has_state) {
  std::string arguments;
  for (size_t i = 0; i < array_count; ++i) arguments += Text("arrays[", i, "], ");
  return Text(R"(
    #include <string.h>
    #include "model.c"
    typedef char fits[sizeof(model_workspace) <= MODEL_WORKSPACE_BYTES ? 1 : -1];
    const int64_t workspace_bytes = MODEL_WORKSPACE_BYTES;
    const char* run(void* const* arrays) {
      static model_workspace work;
      memset(&work, 0x7E, sizeof work);)",
              has_state ? R"(
      static model_state state;
      static int runs;
      if (runs++ == 0) state = model_initial_state;)"
                        : "",
              "\nconst int status = model_run(", arguments, has_state ? "&state, " : "", R"(&work);
      return status == 0 ? NULL : model_status_text(status);
    }
)");
}

}  // namespace

std::string ComplaintsOf(const std::string& command, const TempFolder& folder) {
  const std::string line = Text("cd '", (folder / "").string(), "' && (", command, ") >log 2>&1");
  if (std::system(line.c_str()) == 0) return "";  // NOLINT(*-mt-unsafe)
  return Text(command, " failed: ", ReadWholeFile(folder / "log").substr(0, 3000));
}

BuiltC::BuiltC(const Graph& graph, const SaveOptions& options, const std::string& flags) {
  Ok(Save(graph, folder / "model.c", options));
  for (const NamedValue& input : graph.inputs()) inputs_.push_back(input.name);
  for (const auto& [name, value] : graph.outputs()) {
    const Shape shape = internal::Bind(value.shape(), {options.dims.begin(), options.dims.end()});
    outputs_.emplace_back(value.dtype(), internal::ToExtents(shape));
  }
  folder.Write("driver.c", Driver(inputs_.size() + outputs_.size(),
                                  absl::StrContains(header(), "model_initial_state")));
  const std::string complaints = ComplaintsOf(
      Text("cc ", kStrictC, " ", flags, " -pipe -fPIC -shared driver.c -lm -o model.so && ",
           "if command -v clang; then clang ", kStrictC, " -fsyntax-only model.c; fi"),
      folder);
  if (!complaints.empty()) throw std::runtime_error(complaints);
  library_.reset(dlopen((folder / "model.so").c_str(), RTLD_NOW), dlclose);
}

absl::StatusOr<std::vector<Tensor>> BuiltC::Run(Feeds feeds) const {
  std::vector<Tensor> inputs;
  for (const std::string& name : inputs_) {
    inputs.emplace_back(std::ranges::find(feeds, name, &Feed::name)->data);
  }
  std::vector<Tensor> outputs = outputs_;
  std::vector<void*> arrays;
  for (Tensor& input : inputs) arrays.push_back(input.data());
  for (Tensor& output : outputs) {
    arrays.push_back(output.data());
    std::fill_n(static_cast<char*>(output.data()), output.byte_size(), 1);
  }
  const auto run = reinterpret_cast<const char* (*)(void* const*)>(dlsym(library_.get(), "run"));
  if (const char* failure = run(arrays.data())) return absl::InvalidArgumentError(failure);
  return outputs;
}

int64_t BuiltC::workspace_bytes() const {
  return *static_cast<const int64_t*>(dlsym(library_.get(), "workspace_bytes"));
}

void DeclareOutputs(Graph& graph, const Values& outputs) {
  for (size_t i = graph.outputs().size(); const Value output : outputs) {
    graph.Output(Text("result", i++), output);
  }
}

void ExpectLikeTheLibrary(const BuiltC& built, const Graph& graph, Feeds feeds, double tolerance,
                          int runs, std::optional<bool> training) {
  const Program program = Ok(CompileOutputs(graph, {.training = training, .machine_code = false}));
  const std::vector<NamedValue> outputs = graph.outputs();
  for (int run = 0; run < runs; ++run) {
    const std::vector<Tensor> actual = Ok(built.Run(feeds));
    for (size_t i = 0; const Tensor& expected : Ok(program.Run(feeds))) {
      EXPECT_TRUE(Near(actual[i], expected.ToDoubles(), tolerance))
          << outputs[i].name << " in run " << run;
      ++i;
    }
  }
}

}  // namespace pullback
