// Trains a convolutional network on Fashion-MNIST. Usage: fashion_cnn [OUT.pb]
#include <pullback/pullback.h>

#include "fashion_mnist/training.h"

namespace pb = pullback;

namespace {

pb::Value Cnn(pb::Value images) {
  const pb::ConvOptions same = {.padding = pb::SamePadding()};
  pb::Value h = Unsqueeze(images, -1);
  h = MaxPool(Relu(pb::layers::Conv("conv1", h, 32, {3, 3}, same)));
  h = MaxPool(Relu(pb::layers::Conv("conv2", h, 64, {3, 3}, same)));
  h = Dropout(Relu(pb::layers::Dense("hidden", Flatten(h), 128)), {.rate = 0.25});
  return pb::layers::Dense("logits", h, fashion_mnist::kClasses);
}

}  // namespace

int main(int argc, char** argv) {
  return fashion_mnist::TrainSaveAndTest({.model = Cnn,
                                          .epochs = 5,
                                          .peak_learning_rate = 3e-3,
                                          .path = argc > 1 ? argv[1] : "fashion_cnn.pb"});
}
