// Single ops, as peers/op_sweep.py has them. A backward case computes the result and the gradient.
#include <random>

#include "suites.h"

namespace pullback::bench {
namespace {

constexpr int64_t kLargeRows = 2048;
constexpr int64_t kLargeColumns = 1000;

struct Op {
  std::string name;
  std::function<Value(Value x, Value y)> apply;
};

std::vector<Op> Ops() {
  std::vector<Op> ops = {
      {"add", [](Value x, Value y) { return x + y; }},
      {"add_row", [](Value x, Value y) { return x + Select(y, 0, 0); }},
      {"mul", [](Value x, Value y) { return x * y; }},
      {"div", [](Value x, Value y) { return x / y; }},
      {"pow", [](Value x, Value y) { return Pow(x, y); }},
      {"where", [](Value x, Value y) { return Where(x > y, x, y); }},
      {"sum_all", [](Value x, Value) { return Sum(x); }},
      {"layer_norm", [](Value x, Value) { return Standardize(x); }},
      {"concat", [](Value x, Value y) { return Concat({x, y}, 1); }},
      {"gather", [](Value x, Value y) { return Gather(x, Cast(Select(y, 1, 0) * 16, kInt64)); }},
      {"matmul",
       [](Value x, Value y) { return MatMul(x, Narrow(y, 0, 0, 32), {.transpose_b = true}); }}};
  for (const auto& [name, op] :
       std::vector<std::pair<std::string, Value (*)(Operand)>>{{"exp", Exp},
                                                               {"log", Log},
                                                               {"sqrt", Sqrt},
                                                               {"sin", Sin},
                                                               {"tanh", Tanh},
                                                               {"sigmoid", Sigmoid},
                                                               {"relu", Relu},
                                                               {"gelu", Gelu}}) {
    ops.push_back({name, [op](Value x, Value) { return op(x); }});
  }
  for (const int64_t axis : {0, 1}) {
    const std::string on = std::to_string(axis);
    ops.insert(ops.end(),
               {{"sum" + on, [=](Value x, Value) { return Sum(x, {{axis}}); }},
                {"max" + on, [=](Value x, Value) { return Max(x, {{axis}}); }},
                {"var" + on, [=](Value x, Value) { return Var(x, {{axis}}); }},
                {"argmax" + on, [=](Value x, Value) { return ArgMax(x, {{axis}}); }},
                {"softmax" + on, [=](Value x, Value) { return Softmax(x, axis); }},
                {"cumsum" + on, [=](Value x, Value) { return CumSum(x, {.axis = axis}); }},
                {"sort" + on, [=](Value x, Value) { return Sort(x, {.axis = axis}); }}});
  }
  return ops;
}

// Room for two operands of the large size with a stride of 2, between 0.5 and 1.5.
Tensor Operands() {
  Tensor memory(kFloat32, {4 * kLargeRows * kLargeColumns});
  std::minstd_rand random;
  for (float& element : memory.values<float>()) {
    element = 0.5F + static_cast<float>(random()) / static_cast<float>(std::minstd_rand::max());
  }
  return memory;
}

Extents StridesOf(const std::string& layout, const Extents& shape) {
  if (layout == "transposed") return {1, shape[0]};
  return layout == "strided" ? Extents{2 * shape[1], 2} : Extents{shape[1], 1};
}

absl::Status MeasureOp(benchmark::State& state, const Settings& settings, const Op& op,
                       const Extents& shape, const std::string& layout, bool backward) {
  Graph graph;
  std::vector<Feed> feeds;
  static const Tensor kMemory = Operands();
  for (size_t offset = 0; const char* name : {"x", "y"}) {
    feeds.emplace_back(
        graph.Input(name, kFloat32, {shape[0], shape[1]}),
        TensorView(&kMemory.values<float>()[offset], shape, StridesOf(layout, shape)));
    offset += kMemory.size() / 2;
  }
  const Value x = graph.inputs()[0].value;
  Values results = {op.apply(x, graph.inputs()[1].value)};
  // The result serves as its own upstream gradient, on both sides.
  if (backward) results.push_back(Grad(results[0], x, {.upstream = results[0]}));
  const absl::StatusOr<Program> program = Compile(graph, results, settings.compile);
  if (!program.ok()) return program.status();

  absl::StatusOr<std::vector<Tensor>> tensors = program->Run(feeds);
  if (!tensors.ok()) return tensors.status();
  std::vector<MutableTensorView> outputs(tensors->begin(), tensors->end());
  // Like PyTorch, lay a result of the input's shape out as the input is.
  for (MutableTensorView& output : outputs) {
    if (layout == "transposed" && output.shape() == shape) {
      output = {output.dtype(), output.data(), shape, StridesOf(layout, shape)};
    }
  }
  return TimeRuns(state, settings, *program, feeds, outputs);
}

}  // namespace

void RegisterOpSweep(const Settings& settings) {
  for (const Op& op : Ops()) {
    for (const auto& size : {std::pair("small", Extents{32, 64}),
                             std::pair("large", Extents{kLargeRows, kLargeColumns})}) {
      for (const std::string layout : {"dense", "strided", "transposed"}) {
        for (const bool backward : {false, true}) {
          if (backward && op.name.starts_with("arg")) continue;
          Register("op/" + op.name + "/" + size.first + "/" + layout +
                       (backward ? "/backward" : "/forward"),
                   [=, &settings](benchmark::State& state) {
                     return MeasureOp(state, settings, op, size.second, layout, backward);
                   });
        }
      }
    }
  }
}

}  // namespace pullback::bench
