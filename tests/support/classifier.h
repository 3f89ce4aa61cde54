#pragma once

#include "support/testing.h"

namespace pullback {

// A dropout network with its data, large enough to be cut into many tiles and tasks.
struct Classifier {
  explicit Classifier(int64_t batch = 1500)
      : images(RandomTensor({batch, 70}, 1)), labels(RandomTensor({batch}, 2, kInt64, 0, 10)) {}

  std::vector<Feed> feeds() const { return {{"x", images}, {"labels", labels}}; }

  // The losses of some steps, and then the whole state.
  std::vector<Tensor> Train(const CompileOptions& options, int steps = 3) const {
    const Program program = Ok(Compile(graph, {step}, options));
    std::vector<Tensor> results;
    for (int i = 0; i < steps; ++i) results.push_back(Ok(program.Run(feeds()))[0]);
    for (const std::string& name : graph.state().Names()) {
      results.push_back(Ok(graph.state().Get(name)));
    }
    return results;
  }

  Graph graph;
  Value hidden = Dropout(Tanh(MatMul(graph.Input("x", kFloat32, {"batch", 70}),
                                     graph.Parameter("w1", {70, 90}, LecunNormal())) +
                              graph.Parameter("b1", {90}, Zeros())));
  Value logits = MatMul(hidden, graph.Parameter("w2", {90, 10}, LecunNormal()));
  Value loss = SparseSoftmaxCrossEntropy(logits, graph.Input("labels", kInt64, {"batch"}));
  Value step = Minimize(loss, Adam());
  Tensor images;
  Tensor labels;
};

}  // namespace pullback
