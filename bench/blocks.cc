// Blocks of well-known networks at their own sizes, as peers/blocks.py has them.
#include <cmath>

#include "model.h"

namespace pullback::bench {
namespace {

Value Filters(Model& m, const std::string& name, int64_t window, int64_t inputs, int64_t outputs) {
  return m.Parameter(name + "_w", {window, window, inputs, outputs},
                     1 / std::sqrt(window * window * inputs));
}

// Padded so that a stride of 1 keeps the size.
Value Convolve(Model& m, const std::string& name, Value x, int64_t window, int64_t channels,
               int64_t stride = 1, int64_t groups = 1) {
  return Conv(x, Filters(m, name, window, x.dim(-1).size() / groups, channels),
              {.stride = {stride}, .padding = {{window / 2}}, .groups = groups});
}

Value Biased(Model& m, const std::string& name, Value x) {
  return x + m.Parameter(name + "_b", {x.dim(-1).size()}, 0);
}

Value Classify(Model& m, Value features, int64_t classes) {
  return Minimize(SparseSoftmaxCrossEntropy(m.Dense("out", features, classes),
                                            m.Indices("y", {features.dim(0).size()}, classes)),
                  Adam());
}

// Two inverted residual blocks of MobileNetV2, the second with a stride.
Value Mobile(Model& m) {
  const auto block = [&](const std::string& name, Value x, int64_t channels, int64_t stride) {
    const int64_t wide = 6 * x.dim(-1).size();
    Value h = Relu6(m.BatchNorm(name + "0", Convolve(m, name + "0", x, 1, wide)));
    h = Relu6(m.BatchNorm(name + "1", Convolve(m, name + "1", h, 3, wide, stride, wide)));
    return m.BatchNorm(name + "2", Convolve(m, name + "2", h, 1, channels));
  };
  const Value x = m.Input("image", {16, 28, 28, 32});
  return Classify(m, GlobalAveragePool(Relu6(block("b", x + block("a", x, 32, 1), 64, 2))), 10);
}

// Two basic blocks of ResNet-18, the second with a stride and a projection for its shortcut.
Value Residual(Model& m) {
  const auto layer = [&](const std::string& name, Value x, int64_t window, int64_t channels,
                         int64_t stride = 1) {
    return m.BatchNorm(name, Convolve(m, name, x, window, channels, stride));
  };
  Value h = m.Input("image", {8, 28, 28, 128});
  h = Relu(h + layer("a1", Relu(layer("a0", h, 3, 128)), 3, 128));
  const Value shortcut = layer("shortcut", h, 1, 256, 2);
  h = Relu(shortcut + layer("b1", Relu(layer("b0", h, 3, 256, 2)), 3, 256));
  return Classify(m, GlobalAveragePool(h), 10);
}

Value UNet(Model& m) {
  const auto twice = [&](const std::string& name, Value x, int64_t channels) {
    for (const std::string& layer : {name + "0", name + "1"}) {
      x = Relu(Biased(m, layer, Convolve(m, layer, x, 3, channels)));
    }
    return x;
  };
  const auto rise = [&](const std::string& name, Value x, Value skipped) {
    const int64_t channels = skipped.dim(-1).size();
    x = ConvTranspose(x, Filters(m, name, 2, 2 * channels, channels), {.stride = {2}});
    return twice(name, Concat({skipped, Biased(m, name, x)}, -1), channels);
  };
  const Value fine = twice("a", m.Input("image", {4, 64, 64, 3}), 32);
  const Value middle = twice("b", MaxPool(fine), 64);
  const Value h = rise("e", rise("d", twice("c", MaxPool(middle), 128), middle), fine);
  return Classify(m, Reshape(h, {-1, 32}), 4);
}

// [batch, positions, heads, depth] for each operand, and [batch, positions, width] for the result.
Value Attend(Value queries, Value keys, Value values, bool causal) {
  const Value mixed = Attention(MoveAxis(queries, 2, 1), MoveAxis(keys, 2, 1),
                                MoveAxis(values, 2, 1), {.causal = causal});
  return Flatten(MoveAxis(mixed, 1, 2), 2);
}

// The patches and two layers of ViT-Tiny.
Value VisionTransformer(Model& m) {
  constexpr int64_t kBatch = 8;
  constexpr int64_t kTokens = 197;
  constexpr int64_t kWidth = 192;
  const Value patches = Conv(m.Input("image", {kBatch, 224, 224, 3}),
                             Filters(m, "patch", 16, 3, kWidth), {.stride = {16}});
  Value h = Concat({Broadcast(m.Parameter("class", {kWidth}, 1), {kBatch, 1, kWidth}),
                    Reshape(Biased(m, "patch", patches), {kBatch, -1, kWidth})},
                   1) +
            m.Parameter("positions", {kTokens, kWidth}, 0.1);
  for (const std::string i : {"0", "1"}) {
    const Value qkv = Reshape(m.Dense("qkv" + i, m.LayerNorm("n" + i + "a", h), 3 * kWidth),
                              {kBatch, kTokens, 3, 3, -1});
    h += m.Dense("o" + i, Attend(Select(qkv, 2, 0), Select(qkv, 2, 1), Select(qkv, 2, 2), false),
                 kWidth);
    h += m.Dense("down" + i, Gelu(m.Dense("up" + i, m.LayerNorm("n" + i + "b", h), 4 * kWidth)),
                 kWidth);
  }
  return Classify(m, Mean(h, {.axes = {1}}), 100);
}

// A block of the Llama family: RMS norms, rotary positions and a gated feed-forward layer.
Value Decoder(Model& m) {
  constexpr int64_t kBatch = 2;
  constexpr int64_t kLength = 256;
  constexpr int64_t kWidth = 512;
  constexpr int64_t kDepth = 64;
  const auto project = [&](const std::string& name, Value x, int64_t width) {
    const int64_t inputs = x.dim(-1).size();
    return MatMul(x, m.Parameter(name, {inputs, width}, 1 / std::sqrt(inputs)));
  };
  const auto norm = [&](const std::string& name, Value x) {
    return RmsNorm(x, m.Parameter(name, {kWidth}, 0, 1));
  };
  const Value angles = m.Input("angles", {kLength, 1, kDepth});
  const auto rotate = [&](Value x) {
    const Values halves = SplitEvenly(x, -1, 2);
    return x * Cos(angles) + Concat({-halves[1], halves[0]}, -1) * Sin(angles);
  };
  Value h = m.Input("x", {kBatch, kLength, kWidth});
  const Value normed = norm("n0", h);
  const auto heads = [&](const std::string& name) {
    return Reshape(project(name, normed, kWidth), {kBatch, kLength, -1, kDepth});
  };
  h += project("o", Attend(rotate(heads("q")), rotate(heads("k")), heads("v"), true), kWidth);
  const Value inner = norm("n1", h);
  h += project("down", Silu(project("gate", inner, 1376)) * project("up", inner, 1376), kWidth);
  return Minimize(SquaredError(h, m.Input("y", {kBatch, kLength, kWidth})), Adam());
}

// Two rounds of messages along the edges of a graph, as in mesh simulators.
Value MessagePassing(Model& m) {
  constexpr int64_t kNodes = 4096;
  constexpr int64_t kEdges = 32'768;
  constexpr int64_t kWidth = 64;
  const Value senders = m.Indices("senders", {kEdges}, kNodes);
  const Value receivers = m.Indices("receivers", {kEdges}, kNodes);
  const Value edges = m.Input("edges", {kEdges, 16});
  const auto mlp = [&](const std::string& name, const Values& parts) {
    const Value hidden = Relu(m.Dense(name + "0", Concat(parts, 1), kWidth));
    return m.LayerNorm(name, m.Dense(name + "1", hidden, kWidth));
  };
  Value h = m.Dense("in", m.Input("nodes", {kNodes, 16}), kWidth);
  for (const std::string round : {"a", "b"}) {
    const Value messages = mlp("edge_" + round, {Gather(h, senders), Gather(h, receivers), edges});
    h += mlp("node_" + round, {h, SegmentSum(messages, receivers, kNodes)});
  }
  return Classify(m, h, 10);
}

// DLRM: tables for the categories, and the dot products of all pairs of features.
Value Recommender(Model& m) {
  constexpr int64_t kBatch = 2048;
  constexpr int64_t kTables = 26;
  constexpr int64_t kRows = 10'000;
  const auto mlp = [&](const std::string& name, Value x, const std::vector<int64_t>& widths) {
    for (int i = 0; const int64_t width : widths) {
      x = Relu(m.Dense(name + std::to_string(i++), x, width));
    }
    return x;
  };
  const Value ids = m.Indices("ids", {kTables, kBatch}, kRows);
  Values features = {mlp("bottom", m.Input("counts", {kBatch, 13}), {512, 256, 64, 16})};
  std::vector<int64_t> pairs;
  for (int64_t i = 0; i < kTables; ++i) {
    features.push_back(
        Embedding(m.Parameter("table" + std::to_string(i), {kRows, 16}, 0.25), ids[i]));
    for (int64_t j = 0; j <= i; ++j) pairs.push_back((i + 1) * (kTables + 1) + j);
  }
  const Value all = Stack(features, 1);
  const Value dots =
      Gather(Flatten(MatMul(all, all, {.transpose_b = true})), m.graph.Constant(pairs), 1);
  const Value logits = m.Dense("out", mlp("top", Concat({features[0], dots}, 1), {512, 256}), 1);
  const Value clicks = m.Input("y", {kBatch, 1}, [](double z) { return z > 0 ? 1 : 0; });
  return Minimize(SigmoidCrossEntropy(logits, clicks), Sgd{1e-6});
}

// A bidirectional LSTM that labels each word.
Value Tagger(Model& m) {
  constexpr int64_t kWords = 10'000;
  constexpr int64_t kWidth = 128;
  constexpr int64_t kUnits = 256;
  const Value x =
      Embedding(m.Parameter("words", {kWords, kWidth}, 1), m.Indices("x", {40, 32}, kWords));
  const auto read = [&](const std::string& name, bool reverse) {
    const RecurrentWeights weights = {m.Parameter(name + "_input_w", {kWidth, 4 * kUnits}, 0.06),
                                      m.Parameter(name + "_state_w", {kUnits, 4 * kUnits}, 0.06),
                                      m.Parameter(name + "_b", {4 * kUnits}, 0)};
    return Lstm(x, weights, {.reverse = reverse}).outputs;
  };
  const Value both = Concat({read("ahead", false), read("back", true)}, -1);
  return Classify(m, Reshape(both, {-1, 2 * kUnits}), 17);
}

}  // namespace

std::vector<Workload> Blocks() {
  return {{"mobile", kFloat32, Mobile},
          {"residual", kFloat32, Residual},
          {"unet", kFloat32, UNet},
          {"vision_transformer", kFloat32, VisionTransformer},
          {"decoder", kFloat32, Decoder},
          {"message_passing", kFloat32, MessagePassing},
          {"recommender", kFloat32, Recommender},
          {"tagger", kFloat32, Tagger}};
}

}  // namespace pullback::bench
