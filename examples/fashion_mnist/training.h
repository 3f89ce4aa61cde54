#pragma once

#include <pullback/pullback.h>

#include <functional>
#include <string>

#include "dataset.h"

namespace fashion_mnist {

struct Recipe {
  // From float32 images [batch, 28, 28] in [0, 1] to logits [batch, 10].
  std::function<pullback::Value(pullback::Value images)> model;
  int epochs;
  double peak_learning_rate;
  std::string path;
};

// Trains with a progress bar, saves the graph, loads it again and prints the loaded graph's
// accuracy on the test set. Returns the exit status.
int TrainSaveAndTest(const Recipe& recipe);

}  // namespace fashion_mnist
