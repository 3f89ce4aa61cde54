// A problem as the C that Save writes, built as peers/problem.py builds CasADi's.
#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "problem.h"

namespace pullback::bench {
namespace {

constexpr const char* kCompiler = "gcc -O3 -march=native -fPIC -fno-semantic-interposition -shared";

using Entry = int (*)(void* const* arrays);

absl::StatusOr<Entry> Build(const Graph& graph, const std::filesystem::path& folder) {
  if (absl::Status saved = Save(graph, folder / "program.c"); !saved.ok()) return saved;
  std::ostringstream arrays;
  for (size_t i = 0; i < graph.inputs().size() + graph.outputs().size(); ++i) {
    arrays << "arrays[" << i << "], ";
  }
  std::ofstream(folder / "program.c", std::ios::app)
      << "static program_workspace work;\n"
      << "int entry(void* const* arrays) { return program_run(" << arrays.str() << "&work); }\n";
  std::ostringstream command;
  command << kCompiler << ' ' << folder / "program.c" << " -lm -o " << folder / "program.so";
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread runs.
  const bool built = std::system(command.str().c_str()) == 0;
  void* library = built ? dlopen((folder / "program.so").c_str(), RTLD_NOW) : nullptr;
  if (library == nullptr) return absl::InternalError("this failed: " + command.str());
  return reinterpret_cast<Entry>(dlsym(library, "entry"));
}

absl::Status Measure(benchmark::State& state, Values (*build)(Problem&), Entry& entry) {
  Problem problem;
  const Values outputs = build(problem);
  for (size_t i = 0; i < outputs.size(); ++i) {
    problem.graph.Output("result" + std::to_string(i), outputs[i]);
  }
  if (entry == nullptr) {
    std::string folder = std::filesystem::temp_directory_path() / "pullback-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) return absl::InternalError("cannot make " + folder);
    const absl::StatusOr<Entry> built = Build(problem.graph, folder);
    std::filesystem::remove_all(folder);
    if (!built.ok()) return built.status();
    entry = *built;
  }
  std::vector<Tensor> inputs = problem.Draw();
  std::vector<Tensor> results = RoomFor(outputs);
  std::vector<void*> arrays;
  for (Tensor& input : inputs) arrays.push_back(input.data());
  for (Tensor& result : results) arrays.push_back(result.data());
  int status = 0;
  while (state.KeepRunning()) status |= entry(arrays.data());
  problem.CountChecksums(state, outputs, results);
  return status == 0 ? absl::OkStatus() : absl::InternalError("the generated code failed");
}

}  // namespace

void RegisterGeneratedC(const std::string& name, Values (*build)(Problem&)) {
  Register("c/" + name, [build, entry = Entry()](benchmark::State& state) mutable {
    return Measure(state, build, entry);
  });
}

}  // namespace pullback::bench
