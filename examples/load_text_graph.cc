// Loads a graph that was written by hand, differentiates it and runs it.
// Usage: load_text_graph examples/regression.pbtxt
#include <pullback/pullback.h>

#include <iostream>
#include <vector>

namespace pb = pullback;

namespace {

absl::Status PrintLossAndGradient(const char* path) {
  const absl::StatusOr<pb::Graph> graph = pb::Load(path);
  if (!graph.ok()) return graph.status();
  const absl::StatusOr<pb::Value> loss = graph->Find("loss");
  if (!loss.ok()) return loss.status();
  const absl::StatusOr<pb::Value> w = graph->Find("w");
  if (!w.ok()) return w.status();

  const absl::StatusOr<pb::Program> program = Compile(*graph, {*loss, Grad(*loss, *w)});
  if (!program.ok()) return program.status();

  const std::vector<float> x = {1, 2, 3, 4, 5, 6};
  const std::vector<float> y = {4, 1};
  const auto results = program->Run({{"x", {x, {2, 3}}}, {"y", y}});
  if (!results.ok()) return results.status();
  std::cout << "loss: " << ToString((*results)[0]) << "\ngradient: " << ToString((*results)[1])
            << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      PrintLossAndGradient(argc > 1 ? argv[1] : "examples/regression.pbtxt");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
