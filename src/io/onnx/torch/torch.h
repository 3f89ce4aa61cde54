// PyTorch's exporters optimize for inference. These undo that in a model's message, so that it
// trains as the module does, and deny a gradient to the arrays for which the file does not tell
// how. They throw Error.
#pragma once

#include "io/onnx/torch/fx_graph.h"

namespace pullback::internal {

// Of the operators that RestoreTraining writes.
inline constexpr const char* kTorchDomain = "pullback.torch";

// A batch normalization that is called again reads the statistics that its last call computed. This
// has it name its buffers instead, and comes before the others.
void RestoreRepeatedBatchNorms(FxGraph& fx);

// Gives every array its role, and each parameter and buffer an array of its own. Returns the
// inputs that read one.
std::set<NodeInput> RestoreParameters(onnx::GraphProto& graph, const FxGraph& fx,
                                      StoredArrays& arrays);

// Looks for signs that a parameter which the model lacks was in use, and not just left out.
void RefuseIfParametersAreLost(const onnx::GraphProto& graph, const FxGraph& fx,
                               const std::set<NodeInput>& restored, StoredArrays& arrays);

// Brings back detach(), an embedding's padding_idx, the mode of each batch normalization, and the
// kinds of dropout that were exported as plain random draws.
void RestoreTraining(onnx::GraphProto& graph, const FxGraph& fx,
                     const std::set<NodeInput>& restored, StoredArrays& arrays);

// The exporter keeps the last name of a tied parameter, and checkpoints the first. This gives it
// the first, and makes copies of it under the others. It comes after the above.
void NameTiedParameters(onnx::GraphProto& graph, const FxGraph& fx, StoredArrays& arrays);

// For each value, the modules that compute it or else first read it, as in "transformer/h.0/attn".
absl::flat_hash_map<std::string, std::string> ScopesOfValues(const onnx::GraphProto& graph,
                                                             const FxGraph& fx);

// For the older exporter, whose models have only their names to go by.
void RestoreTorchScriptParameters(onnx::GraphProto& graph, StoredArrays& arrays);

// `deed` completes "PyTorch's exporter ...". The first reason stays.
inline void DenyGradient(StoredArray& array, const std::string& deed,
                         const std::string& options = "optimize=False") {
  if (!array.no_gradient.empty()) return;
  array.no_gradient = "PyTorch's exporter " + deed +
                      ", so it would not train as it does in PyTorch; export the model with " +
                      options;
}

inline void DenyEveryGradient(StoredArrays& arrays, const std::string& deed) {
  for (StoredArray& array : arrays.all()) DenyGradient(array, deed);
}

}  // namespace pullback::internal
