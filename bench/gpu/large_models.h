// Steps of Adam that fill a GPU. Each takes the inputs "x" and "y", whose first axis is "batch".
#pragma once

#include <pullback/pullback.h>

namespace pullback::bench {

// On images of 224 by 224.
Value ResNet18Step(Graph& graph);
// The smallest, on 1,024 tokens and without dropout.
Value Gpt2Step(Graph& graph);

}  // namespace pullback::bench
