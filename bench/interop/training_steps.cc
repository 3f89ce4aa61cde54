// Trains a causal language model with AdamW, and saves each step's loss and time. precision.py runs
// it. Usage: MODEL.onnx TOKENS.npy OUT.npz whole|lora float32|mixed RATE
#include <iostream>

#include "program.h"
#include "pullback/pullback.h"

namespace pullback {
namespace {

Program TrainingStep(const Graph& model, bool mixed_precision, double rate) {
  Graph graph(model.state());
  const Shape shape = {"batch", "length"};
  const Value tokens = graph.Input("tokens", kInt64, shape);
  const Value next = graph.Input("next", kInt64, shape);
  const Value mask = graph.Input("mask", kInt64, shape);
  const Value logits =
      CallGraph(graph, model, {{"input_ids", tokens}, {"attention_mask", mask}}, {"logits"})[0];
  const Value step = Minimize(SparseSoftmaxCrossEntropy(logits, next), AdamW{rate});
  return Compile(graph, {step}, {.mixed_precision = mixed_precision}).value();
}

// `text` is [steps, batch, length + 1].
NamedTensors Train(const Program& step, const Tensor& text) {
  const Extents shape = {text.shape()[1], text.shape()[2] - 1};
  Tensor mask(kInt64, shape);
  std::ranges::fill(mask.values<int64_t>(), 1);
  std::vector<float> losses(text.shape()[0]);
  std::vector<double> seconds;
  for (const int64_t* rows = text.values<int64_t>().data(); float& loss : losses) {
    const TensorView tokens(kInt64, rows, shape, {shape[1] + 1, 1});
    const TensorView next(kInt64, rows + 1, shape, {shape[1] + 1, 1});
    const double start = Now();
    const Tensor result = step.Run({{"tokens", tokens}, {"next", next}, {"mask", mask}}).value()[0];
    seconds.push_back(Now() - start);
    loss = result.values<float>()[0];
    rows += shape[0] * (shape[1] + 1);
  }
  return {{"losses", Tensor(TensorView(losses))}, {"seconds", Tensor(TensorView(seconds))}};
}

}  // namespace
}  // namespace pullback

int main(int argc, char** argv) {
  using namespace pullback;  // NOLINT(*-using-namespace)
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 6) {
    std::cerr << "usage: MODEL.onnx TOKENS.npy OUT.npz whole|lora float32|mixed RATE\n";
    return 2;
  }
  Graph model = Load(words[0]).value();
  if (words[3] == "lora") model = AddLora(model, {.targets = {"c_attn"}}).value();
  const Program step = TrainingStep(model, words[4] == "mixed", std::stod(words[5]));
  const absl::Status saved = SaveNpz(Train(step, LoadNpy(words[1]).value()), words[2]);
  if (!saved.ok()) std::cerr << saved << '\n';
  return saved.ok() ? 0 : 1;
}
