// Pullback's side of new_shapes.py. Figures are printed as JSON.
//   generate MODEL.onnx PROMPT.npy COUNT   greedy generation with a key-value cache
//   narrow MODEL.onnx NARROW.pb            saves the model with its parameters in bfloat16
//   lengths MODEL.onnx                     training steps, on lengths that are new and known
//   shapes COUNT                           the growth of the process over that many shapes
#include <pullback/pullback.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "absl/strings/str_join.h"
#include "program.h"

namespace pullback {
namespace {

double ResidentMegabytes() {
  double all = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

Tensor Filled(const Extents& shape, int64_t value) {
  Tensor tensor(kInt64, shape);
  std::ranges::fill(tensor.values<int64_t>(), value);
  return tensor;
}

// The model takes ids, a mask and the cache, and gives logits and the longer cache.
void Generate(const std::string& model, const Tensor& prompt, int64_t count) {
  const double start = Now();
  const Graph graph = Checked(Load(model));
  const double loaded = Now();
  const Program program = Checked(CompileOutputs(graph));
  const std::vector<NamedValue> inputs = graph.inputs();
  std::vector<Tensor> arrays = {prompt, Filled(prompt.shape(), 1)};
  for (const auto& [name, past] : std::span(inputs).subspan(2)) {
    arrays.emplace_back(past.dtype(), Extents{1, past.dim(1).size(), 0, past.dim(3).size()});
  }
  std::vector<int64_t> tokens;
  double first_token = 0;
  while (std::ssize(tokens) < count) {
    std::vector<Feed> feeds;
    for (const Tensor& array : arrays) feeds.emplace_back(inputs[feeds.size()].name, array);
    std::vector<Tensor> results = Checked(program.Run(feeds));
    const std::span<const float> logits = results[0].values<float>().last(results[0].shape()[2]);
    tokens.push_back(std::ranges::max_element(logits) - logits.begin());
    arrays[0] = Filled({1, 1}, tokens.back());
    arrays[1] = Filled({1, arrays[1].size() + 1}, 1);
    std::move(results.begin() + 1, results.end(), arrays.begin() + 2);
    if (tokens.size() == 1) first_token = Now();
  }
  std::cout << R"({"loading": )" << loaded - start << R"(, "first": )" << first_token - loaded
            << R"(, "rest": )" << Now() - first_token << R"(, "megabytes": )" << ResidentMegabytes()
            << R"(, "tokens": [)" << absl::StrJoin(tokens, ", ") << "]}\n";
}

void SaveInBFloat16(const std::string& model, const std::string& narrow) {
  const Graph graph = Checked(Load(model));
  for (const NamedValue& parameter : graph.parameters()) {
    Checked(graph.state().StoreAs(parameter.name, kBFloat16));
  }
  Checked(Save(graph, narrow));
}

void TrainOnNewLengths(const std::string& model) {
  Graph graph = Checked(Load(model));
  const Value logits = graph.outputs()[0].value;
  const Value labels = Reshape(Checked(graph.Find("input_ids")), {-1});
  const Value loss = SparseSoftmaxCrossEntropy(Reshape(logits, {-1, logits.dim(2)}), labels);
  const Program program = Checked(Compile(graph, {Minimize(loss, AdamW())}));
  const auto step = [&](int64_t length) {
    const Tensor ones = Filled({4, length}, 1);
    const double start = Now();
    Checked(program.Run({{"input_ids", ones}, {"attention_mask", ones}}));
    return Now() - start;
  };
  step(128);
  std::vector<double> first;
  std::vector<double> second;
  for (const int64_t length : {124, 132, 120, 136, 126, 130, 122}) {
    first.push_back(step(length));
    second.push_back(step(length));
  }
  std::cout << R"({"new": [)" << absl::StrJoin(first, ", ") << R"(], "known": [)"
            << absl::StrJoin(second, ", ") << "]}\n";
}

// A training step of one block of a transformer, which is small beside its plan.
void RunManyShapes(int64_t count) {
  constexpr int64_t kWidth = 32;
  constexpr int64_t kLengths = 100;
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {"batch", "length", kWidth});
  const auto dense = [](const char* name, Value h) { return layers::Dense(name, h, kWidth); };
  const Value h = x + Attention(dense("q", x), dense("k", x), dense("v", x), {.causal = true});
  const Value loss = Mean(Square(h + dense("down", Gelu(dense("up", h)))));
  const Program program = Checked(Compile(graph, {Minimize(loss, Adam())}));
  const Tensor data(kFloat32, {count / kLengths + 1, kLengths, kWidth});
  const auto step = [&](int64_t shape) {
    const Extents extents = {shape / kLengths + 1, shape % kLengths + 1, kWidth};
    Checked(program.Run({{x, {data.values<float>().data(), extents}}}));
  };
  step(0);
  const double before = ResidentMegabytes();
  double most = before;
  for (int64_t shape = 1; shape < count; ++shape) {
    step(shape);
    most = std::max(most, ResidentMegabytes());
  }
  std::cout << R"({"megabytes": )" << most - before << R"(, "budget": )"
            << (CompileOptions().cache_bytes >> 20) << "}\n";
}

}  // namespace
}  // namespace pullback

int main(int argc, char** argv) {
  using pullback::Checked;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 4 && words[0] == "generate") {
    pullback::Generate(words[1], Checked(pullback::LoadNpy(words[2])), std::stoi(words[3]));
  } else if (words.size() == 3 && words[0] == "narrow") {
    pullback::SaveInBFloat16(words[1], words[2]);
  } else if (words.size() == 2 && words[0] == "lengths") {
    pullback::TrainOnNewLengths(words[1]);
  } else if (words.size() == 2 && words[0] == "shapes") {
    pullback::RunManyShapes(std::stoi(words[1]));
  } else {
    std::cerr << "usage: generate MODEL PROMPT COUNT | narrow MODEL FILE | lengths MODEL | shapes "
                 "COUNT\n";
    return 2;
  }
}
