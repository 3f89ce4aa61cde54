// Trains a dropout MLP on Fashion-MNIST. Usage: fashion_mlp [OUT.pb]
#include <pullback/pullback.h>

#include "fashion_mnist/training.h"

namespace pb = pullback;

namespace {

pb::Value Mlp(pb::Value images) {
  pb::Value h = Dropout(Relu(pb::layers::Dense("hidden1", Flatten(images), 256)), {.rate = 0.2});
  h = Dropout(Relu(pb::layers::Dense("hidden2", h, 128)), {.rate = 0.2});
  return pb::layers::Dense("logits", h, fashion_mnist::kClasses);
}

}  // namespace

int main(int argc, char** argv) {
  return fashion_mnist::TrainSaveAndTest({.model = Mlp,
                                          .epochs = 12,
                                          .peak_learning_rate = 2e-3,
                                          .path = argc > 1 ? argv[1] : "fashion_mlp.pb"});
}
