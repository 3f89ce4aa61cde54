// Teaches a language model the manner of a text with low-rank adapters, and lets it write.
// Usage: lora MODEL.onnx VOCAB.json TEXT.txt PROMPT ADAPTERS [EPOCHS]
// The model takes input_ids and attention_mask, and gives logits: docs/fine-tuning.md exports one.
// The adapters are saved in the folder ADAPTERS.
#include <pullback/pullback.h>

#include <fstream>
#include <iostream>

#include "lora/tokenizer.h"

namespace pb = pullback;

namespace {

using Tokens = std::vector<int64_t>;

constexpr size_t kWindow = 64;
constexpr int kTokensToWrite = 40;

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

// Each token's label is the next one. The loss ignores the labels that pad the last window.
pb::Dataset Windows(std::span<const int64_t> text) {
  std::vector<pb::NamedTensors> windows;
  for (size_t start = 0; start + 1 < text.size(); start += kWindow) {
    const size_t length = std::min(kWindow, text.size() - 1 - start);
    windows.push_back({{"ids", pb::Tensor(text.subspan(start, length))},
                       {"labels", pb::Tensor(text.subspan(start + 1, length))}});
  }
  return OrThrow(PaddedDataset(std::move(windows), {.padded = {"ids", "labels"},
                                                    .mask_dtype = pb::kInt64,
                                                    .multiple = kWindow,
                                                    .fill = {{"labels", -100}}}));
}

pb::Value Logits(pb::Graph& graph, const pb::Graph& model, pb::Value ids, pb::Value mask) {
  const pb::Value logits =
      CallGraph(graph, model, {{"input_ids", ids}, {"attention_mask", mask}}, {"logits"})[0];
  return Cast(logits, pb::kFloat32);  // A model that is stored in 16 bits gives them so.
}

void Tune(const pb::Graph& model, const pb::Dataset& data, int64_t epochs) {
  pb::Graph graph(model.state());
  const auto input = [&](const char* name) {
    return graph.Input(name, pb::kInt64, {"batch", "length"});
  };
  const pb::Value logits = Logits(graph, model, input("ids"), input("mask"));
  const pb::Goal goal = {SparseSoftmaxCrossEntropy(logits, input("labels")),
                         pb::AdamW{.learning_rate = 2e-3}};
  OrThrow(Train(graph, {goal}, data, {.epochs = epochs, .batch = {.size = 4}}));
}

// It takes the likeliest token each time.
Tokens Continue(const pb::Graph& model, Tokens tokens) {
  pb::Graph graph(model.state());
  const pb::Value ids = graph.Input("ids", pb::kInt64, {"length"});
  const pb::Value row = Unsqueeze(ids, 0);
  const pb::Value last = Select(Logits(graph, model, row, OnesLike(row)), 1, -1);
  const pb::Program next = OrThrow(Compile(graph, {ArgMax(last)}));
  for (int i = 0; i < kTokensToWrite; ++i) {
    tokens.push_back(OrThrow(next.Run({{ids, tokens}}))[0].values<int64_t>()[0]);
  }
  return tokens;
}

void Run(std::span<char*> arguments) {
  const pb::Graph model = OrThrow(pb::Load(arguments[0]));
  const Tokenizer tokenizer = OrThrow(Tokenizer::Read(arguments[1]));
  std::ifstream file(arguments[2]);
  if (!file) throw std::runtime_error(std::string(arguments[2]) + ": cannot open it");
  const Tokens text = OrThrow(tokenizer.Encode(std::string(std::istreambuf_iterator(file), {})));
  const Tokens prompt = OrThrow(tokenizer.Encode(arguments[3]));
  std::cout << "before: " << tokenizer.Decode(Continue(model, prompt)) << std::endl;

  const pb::Graph adapted = OrThrow(AddLora(model, {.rank = 8, .alpha = 16}));
  Tune(adapted, Windows(text), arguments.size() > 5 ? std::stoi(arguments[5]) : 3);
  if (const absl::Status saved = SaveLora(adapted, arguments[4]); !saved.ok()) {
    throw std::runtime_error(std::string(saved.message()));
  }
  std::cout << "after: " << tokenizer.Decode(Continue(OrThrow(MergeLora(adapted)), prompt)) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6 && argc != 7) {
    std::cerr << "usage: lora MODEL.onnx VOCAB.json TEXT.txt PROMPT ADAPTERS [EPOCHS]\n";
    return 2;
  }
  try {
    Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
