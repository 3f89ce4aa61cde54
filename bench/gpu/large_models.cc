#include "large_models.h"

#include <string>

namespace pullback::bench {
namespace {

Value NormalizedConv(const std::string& name, Value x, int64_t channels, int64_t window,
                     int64_t stride) {
  const ConvOptions options = {.stride = {stride}, .padding = {{window / 2}}};
  return layers::BatchNorm(
      name + "_norm", layers::Conv(name, x, channels, {window, window}, options, {.bias = false}));
}

Value ResidualBlock(const std::string& name, Value x, int64_t channels) {
  const int64_t stride = x.dim(-1) == channels ? 1 : 2;
  const Value half_way = Relu(NormalizedConv(name + "a", x, channels, 3, stride));
  const Value change = NormalizedConv(name + "b", half_way, channels, 3, 1);
  return Relu(change + (stride == 1 ? x : NormalizedConv(name + "skip", x, channels, 1, stride)));
}

Value DecoderBlock(const std::string& name, Value x) {
  x = x + layers::SelfAttention(name + "attention", layers::LayerNorm(name + "norm_1", x), 12,
                                {.causal = true});
  const Value wide = layers::Dense(name + "up", layers::LayerNorm(name + "norm_2", x), 3072);
  return x + layers::Dense(name + "down", GeluTanh(wide), 768);
}

}  // namespace

Value ResNet18Step(Graph& graph) {
  Value x = graph.Input("x", kFloat32, {"batch", 224, 224, 3});
  x = MaxPool(Relu(NormalizedConv("stem", x, 64, 7, 2)),
              {.window = {3}, .stride = {2}, .padding = {{1}}});
  for (int block = 0; block < 8; ++block) {
    x = ResidualBlock("block" + std::to_string(block), x, int64_t{64} << block / 2);
  }
  const Value logits = layers::Dense("head", GlobalAveragePool(x), 1000);
  return Minimize(SparseSoftmaxCrossEntropy(logits, graph.Input("y", kInt64, {"batch"})), Adam());
}

Value Gpt2Step(Graph& graph) {
  const Shape tokens = {"batch", 1024};
  const Value words = graph.Parameter("words", {50'257, 768}, Normal(0, 0.02));
  Value x = Gather(words, graph.Input("x", kInt64, tokens)) +
            graph.Parameter("positions", {1024, 768}, Normal(0, 0.02));
  for (int block = 0; block < 12; ++block) x = DecoderBlock("block" + std::to_string(block), x);
  const Value logits = MatMul(layers::LayerNorm("norm", x), Transpose(words));
  return Minimize(SparseSoftmaxCrossEntropy(logits, graph.Input("y", kInt64, tokens)), Adam());
}

}  // namespace pullback::bench
