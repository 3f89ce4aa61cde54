// Checks the first and second derivatives of a small network against finite differences.
#include <pullback/pullback.h>

#include <iostream>
#include <vector>

namespace pb = pullback;

int main() {
  pb::Graph graph;
  const pb::Value x = graph.Input("x", pb::kFloat32, {"batch", 3});
  const pb::Value labels = graph.Input("labels", pb::kInt64, {"batch"});
  const pb::Value hidden = Selu(MatMul(x, graph.Parameter("w1", {3, 8}, pb::LecunNormal())));
  const pb::Value logits = MatMul(AlphaDropout(hidden, {.rate = 0.25}),
                                  graph.Parameter("w2", {8, 4}, pb::GlorotUniform()));
  const pb::Value loss = SparseSoftmaxCrossEntropy(logits, labels);

  // The checker runs this float32 graph in float64, and holds the dropout mask fixed.
  const std::vector<float> xs = {0.3, -1.2, 0.8, 1.5, 0.1, -0.4};
  const std::vector<int64_t> classes = {2, 0};
  const auto report = CheckGradients(graph, {loss}, {{x, {xs, {2, 3}}}, {labels, classes}});
  if (!report.ok()) {
    std::cerr << report.status() << '\n';
    return 1;
  }
  std::cout << report->ToString() << '\n';
  return report->passed ? 0 : 1;
}
