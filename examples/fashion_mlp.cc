// Trains a dropout MLP on Fashion-MNIST. Usage: fashion_mlp [OUT.pb]
#include <pullback/pullback.h>

#include "fashion_mnist/training.h"

namespace pb = pullback;

namespace {

pb::Value Dense(pb::Graph& graph, const char* name, pb::Value x, int64_t width) {
  const pb::NameScope scope(graph, name);
  return MatMul(x, graph.Parameter("w", {x.dim(-1), width}, pb::HeNormal())) +
         graph.Parameter("b", {width}, pb::Zeros());
}

pb::Value Mlp(pb::Graph& graph, pb::Value images) {
  pb::Value h = Dropout(Relu(Dense(graph, "hidden1", Flatten(images), 256)), {.rate = 0.2});
  h = Dropout(Relu(Dense(graph, "hidden2", h, 128)), {.rate = 0.2});
  return Dense(graph, "logits", h, fashion_mnist::kClasses);
}

}  // namespace

int main(int argc, char** argv) {
  return fashion_mnist::TrainSaveAndTest({.model = Mlp,
                                          .epochs = 12,
                                          .peak_learning_rate = 2e-3,
                                          .path = argc > 1 ? argv[1] : "fashion_mlp.pb"});
}
