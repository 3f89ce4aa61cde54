// Pullback's side of long_context.py. Each command saves its gradients, and prints its figures as
// JSON.
//   attention IN.npz OUT.npz                  causal attention, forward and backward
//   backward IN.npz OUT.npz MODEL NAME [MB]   a language model's gradient by one parameter
#include <pullback/pullback.h>
#include <sys/resource.h>

#include <algorithm>

#include "program.h"

namespace pullback {
namespace {

void Measure(const Program& program, const NamedTensors& inputs, int runs, const std::string& out) {
  std::vector<Feed> feeds;
  for (const auto& [name, tensor] : inputs) feeds.emplace_back(name, tensor);
  const std::vector<Tensor> results = Checked(program.Run(feeds));
  std::vector<double> seconds;
  while (std::ssize(seconds) < runs) {
    const double start = Now();
    Checked(program.Run(feeds));
    seconds.push_back(Now() - start);
  }
  std::ranges::sort(seconds);
  NamedTensors named;
  for (const Tensor& result : results) named.emplace(std::to_string(named.size()), result);
  Checked(SaveNpz(named, out));
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  std::cout << R"({"seconds": )" << seconds[runs / 2] << R"(, "kilobytes": )" << usage.ru_maxrss
            << "}\n";
}

void Attend(const NamedTensors& inputs, const std::string& out) {
  Graph graph;
  const auto input = [&](const std::string& name) {
    const Extents& shape = inputs.at(name).shape();
    return graph.Input(name, kFloat32, Shape(shape.begin(), shape.end()));
  };
  const Values x = {input("queries"), input("keys"), input("values")};
  const Value y = Attention(x[0], x[1], x[2], {.causal = true});
  Measure(Checked(Compile(graph, Grad(Sum(y * input("upstream")), x))), inputs, 9, out);
}

void PullBack(const NamedTensors& inputs, const std::string& out, const std::string& model,
              const std::string& parameter, std::optional<int64_t> budget) {
  Graph graph = Checked(Load(model));
  const Value labels = graph.Input("labels", kInt64, Checked(graph.Find("input_ids")).shape());
  const Value loss = SparseSoftmaxCrossEntropy(Checked(graph.Find("logits")), labels);
  const Value gradient = Grad(loss, Checked(graph.Find(parameter)));
  Measure(Checked(Compile(graph, {gradient}, {.training = false, .memory_budget = budget})), inputs,
          1, out);
}

}  // namespace
}  // namespace pullback

int main(int argc, char** argv) {
  using pullback::Checked;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 3 && words[0] == "attention") {
    pullback::Attend(Checked(pullback::LoadNpz(words[1])), words[2]);
  } else if (words.size() >= 5 && words[0] == "backward") {
    pullback::PullBack(
        Checked(pullback::LoadNpz(words[1])), words[2], words[3], words[4],
        words.size() > 5 ? std::optional(std::stoll(words[5]) * 1'000'000) : std::nullopt);
  } else {
    std::cerr << "usage: attention IN OUT | backward IN OUT MODEL NAME [MB]\n";
    return 2;
  }
}
