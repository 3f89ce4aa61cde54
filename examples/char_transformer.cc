// Trains a small transformer to predict the next byte of a text, and samples from it.
// Usage: char_transformer TEXT [EPOCHS]
#include <pullback/pullback.h>

#include <fstream>
#include <iostream>
#include <iterator>

namespace pb = pullback;
namespace layers = pb::layers;

namespace {

constexpr int64_t kBytes = 256;
constexpr int64_t kContext = 64;
constexpr int64_t kStride = 16;
constexpr int64_t kWidth = 96;
constexpr int64_t kBatch = 16;

// From [batch, context] bytes to the logits of the byte after each.
pb::Value Transformer(pb::Graph& graph, pb::Value bytes) {
  pb::Value h = layers::Embedding("bytes", Cast(bytes, pb::kInt64), kBytes, kWidth) +
                graph.Parameter("positions", {kContext, kWidth}, pb::Normal(0, 0.5));
  for (const char* block : {"block1", "block2"}) {
    const pb::NameScope scope(graph, block);
    h += Dropout(
        layers::SelfAttention("attention", layers::LayerNorm("norm1", h), 4, {.causal = true}),
        {.rate = 0.1});
    const pb::Value wide = Gelu(layers::Dense("up", layers::LayerNorm("norm2", h), 4 * kWidth));
    h += Dropout(layers::Dense("down", wide, kWidth), {.rate = 0.1});
  }
  return layers::Dense("logits", layers::LayerNorm("norm", h), kBytes);
}

// Overlapping windows of the text, cut when they are asked for.
pb::Dataset WindowsOf(const std::vector<uint8_t>& text) {
  const auto read = [&text](const pb::Minibatch& examples) {
    pb::NamedTensors batch;
    for (const auto& [name, shift] : {std::pair("bytes", 0), std::pair("next", 1)}) {
      auto* row = (batch[name] = pb::Tensor(pb::kUint8, {std::ssize(examples), kContext}))
                      .values<uint8_t>()
                      .data();
      for (const int64_t example : examples) {
        row = std::copy_n(&text[example * kStride + shift], kContext, row);
      }
    }
    return batch;
  };
  return {.size = (std::ssize(text) - kContext - 1) / kStride + 1, .read = read};
}

absl::Status TrainAndSample(const std::vector<uint8_t>& text, int64_t epochs) {
  pb::Graph graph;
  const pb::Value logits =
      Transformer(graph, graph.Input("bytes", pb::kUint8, {"batch", kContext}));
  const pb::Value next = Cast(graph.Input("next", pb::kUint8, {"batch", kContext}), pb::kInt64);
  const pb::Dataset data = WindowsOf(text);
  const int64_t steps = epochs * (data.size / kBatch + 1);
  const pb::Goal goal = {SparseSoftmaxCrossEntropy(logits, next),
                         pb::AdamW{.learning_rate = 5e-3},
                         {.schedule = pb::CosineDecay(steps, steps / 20), .clip_norm = 1}};
  absl::Status status =
      Train(graph, {goal}, data, {.epochs = epochs, .batch = {.size = kBatch}}).status();
  if (!status.ok()) return status;

  // The largest of the logits plus Gumbel noise is a draw from their softmax.
  const pb::Value last = Select(Select(logits, 0, 0), 0, -1) / 0.7;
  const auto draw =
      Compile(graph, {Cast(ArgMax(last - Log(-Log(RandomUniform(graph, {kBytes})))), pb::kUint8)});
  status = draw.status();
  std::vector<uint8_t> sample(text.begin(), text.begin() + kContext);
  while (status.ok() && sample.size() < 600) {
    uint8_t byte = 0;
    status =
        draw->RunInto({{"bytes", {&sample[sample.size() - kContext], {1, kContext}}}}, {&byte});
    sample.push_back(byte);
  }
  std::cout << "sample:\n" << std::string(sample.begin(), sample.end()) << '\n';
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  std::ifstream file(argc > 1 ? argv[1] : "", std::ios::binary);
  const std::vector<uint8_t> text(std::istreambuf_iterator<char>(file), {});
  if (std::ssize(text) <= kContext) {
    std::cerr << "usage: char_transformer TEXT [EPOCHS], with a text of some kilobytes at least\n";
    return 2;
  }
  const absl::Status status = TrainAndSample(text, argc > 2 ? std::atoi(argv[2]) : 20);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
