#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "cli/inputs.h"

namespace pullback::cli {
namespace {

// No shell sees the path, so it stays a path whatever it holds.
void RunGraphviz(const std::string& dot, const std::string& format, const std::string& out) {
  const std::unique_ptr<FILE, int (*)(FILE*)> input(std::tmpfile(), std::fclose);
  if (input == nullptr || std::fwrite(dot.data(), 1, dot.size(), input.get()) != dot.size() ||
      std::fseek(input.get(), 0, SEEK_SET) != 0) {
    throw Failure("cannot write a temporary file");
  }
  std::array<std::string, 3> words = {"dot", "-T" + format, "-o" + out};
  const std::array<char*, 4> argv = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, "dot", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Failure("cannot run dot; install Graphviz, or write a .dot file");
  if (int status = 0; waitpid(child, &status, 0) != child || status != 0) {
    throw Failure(out + ": Graphviz failed");
  }
}

}  // namespace

void Draw(const DrawArguments& arguments) {
  const std::string extension = ExtensionOf(arguments.out);
  if (extension != ".svg" && extension != ".png" && extension != ".pdf" && extension != ".dot") {
    throw Failure(arguments.out + ": a picture's name must end in .svg, .png, .pdf or .dot");
  }
  const Loaded loaded =
      LoadGraph(arguments, arguments.plan ? OtherGraphs::kKeepDims : OtherGraphs::kRefuseDims);
  const Graph& graph = loaded.graph;
  const DimBindings dims = BindOthers(graph, loaded.dims, kUsualDimSize);
  const std::string dot =
      arguments.plan
          ? ToDot(OrFail(OrFail(CompileOutputs(graph, arguments.compile)).Summarize(dims)))
          : ToDot(graph, {arguments.depth});
  if (extension != ".dot") return RunGraphviz(dot, extension.substr(1), arguments.out);
  if (!(std::ofstream(arguments.out) << dot << std::flush)) {
    throw Failure(arguments.out + ": cannot write");
  }
}

}  // namespace pullback::cli
