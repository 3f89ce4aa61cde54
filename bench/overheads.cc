// What a call and a compilation cost when the arithmetic is next to nothing.
#include <pullback/c_api.h>
#include <unistd.h>

#include "suites.h"

namespace pullback::bench {
namespace {

// Twenty ops: the energy of a spring with a wobble.
Value Energy(Value x, Value v) {
  const Value stretch = x - 0.25;
  const Value spring = 0.5 * stretch * stretch + 0.1 * Square(Square(stretch));
  const Value motion = 0.5 * v * v + Sin(x) * v;
  return Sum(spring + motion / (1 + Square(x)) - Exp(0.1 * v));
}

// The tail of the latency, in microseconds, is taken apart from the mean: it includes reading the
// clock.
absl::Status TimeRunner(benchmark::State& state, absl::StatusOr<Runner> runner) {
  if (!runner.ok()) return runner.status();
  absl::Status status;
  while (state.KeepRunning()) status.Update(runner->Run());
  std::vector<double> latencies(state.max_iterations);
  for (double& latency : latencies) {
    const auto start = std::chrono::steady_clock::now();
    status.Update(runner->Run());
    latency =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(latencies);
  state.counters["p99_9_us"] = latencies[latencies.size() * 999 / 1000];
  state.counters["worst_us"] = latencies.back();
  return status;
}

absl::Status MeasureCall(benchmark::State& state, const Settings& settings, const Extents& shape,
                         bool prepared) {
  Graph graph;
  const Value x = graph.Input("x", kFloat64, Shape(shape.begin(), shape.end()));
  const Value v = graph.Input("v", kFloat64, x.shape());
  const Value energy = Energy(x, v);
  const auto [dx, dv] = Grad(energy, x, v);
  const absl::StatusOr<Program> program = Compile(graph, {energy, dx, dv}, settings.compile);
  if (!program.ok()) return program.status();
  const std::array<double, 6> point = {0.3, -0.8, 1.1, 0.5, 0.2, -0.6};
  std::array<double, 7> results = {};
  const std::vector<Feed> feeds = {{x, {point.data(), shape}}, {v, {&point[3], shape}}};
  const std::vector<MutableTensorView> outputs = {
      results.data(), {&results[1], shape}, {&results[4], shape}};
  return prepared ? TimeRunner(state, program->Prepare(feeds, outputs))
                  : TimeRuns(state, settings, *program, feeds, outputs);
}

absl::Status StatusOf(PullbackError* error) {
  if (error == nullptr) return absl::OkStatus();
  absl::Status status = absl::UnknownError(pullback_error_message(error));
  pullback_error_free(error);
  return status;
}

// The same call on vectors, from a graph file through the C API.
absl::Status MeasureCallFromC(benchmark::State& state) {
  Graph graph;
  const Value x = graph.Input("x", kFloat64, {3});
  const Value v = graph.Input("v", kFloat64, {3});
  graph.Output("energy", Energy(x, v));
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("pullback-" + std::to_string(getpid()) + ".pb");
  absl::Status status = Save(graph, path);
  const std::array names = {"x", "v"};
  PullbackGraph* loaded = nullptr;
  PullbackProgram* program = nullptr;
  status.Update(StatusOf(pullback_graph_load(path.c_str(), &loaded)));
  std::filesystem::remove(path);
  status.Update(
      StatusOf(pullback_graph_add_gradients(loaded, "energy", names.data(), 2, "d", nullptr)));
  status.Update(StatusOf(pullback_compile(loaded, nullptr, 0, nullptr, &program)));

  std::array<double, 13> memory = {0.3, -0.8, 1.1, 0.5, 0.2, -0.6};
  int64_t size = 3;
  const auto at = [&](size_t first, int rank) {
    return DLTensor{&memory[first], {kDLCPU, 0}, rank, {kDLFloat, 64, 1}, &size, nullptr, 0};
  };
  const std::array inputs = {at(0, 1), at(3, 1)};
  const std::array outputs = {at(6, 0), at(7, 1), at(10, 1)};
  while (status.ok() && state.KeepRunning()) {
    status =
        StatusOf(pullback_program_run(program, names.data(), inputs.data(), 2, outputs.data(), 3));
  }
  pullback_program_free(program);
  pullback_graph_free(loaded);
  return status;
}

// A chain with skip connections. Each link is five nodes, its constant included.
absl::Status MeasureCompile(benchmark::State& state, const Settings& settings, int nodes) {
  absl::Status status;
  while (state.KeepRunning()) {
    Graph graph;
    const Value x = graph.Input("x", kFloat32, {64});
    const Value w = graph.Parameter("w", {64}, Ones());
    Value h = x;
    for (int link = 0; link < nodes / 5; ++link) h += Tanh(h * w) * (1.0 / (1 + link));
    const Value loss = Sum(h);
    const auto [dx, dw] = Grad(loss, x, w);
    status.Update(Compile(graph, {loss, dx, dw}, settings.compile).status());
  }
  return status;
}

}  // namespace

void RegisterOverheads(const Settings& settings) {
  for (const bool prepared : {false, true}) {
    for (const Extents& shape : {Extents(), Extents{3}}) {
      Register(
          std::string(prepared ? "runner/" : "call/") + (shape.empty() ? "scalars" : "vectors"),
          [=, &settings](benchmark::State& state) {
            return MeasureCall(state, settings, shape, prepared);
          });
    }
  }
  Register("call/vectors_from_c", MeasureCallFromC);
  for (const int nodes : {10'000, 100'000}) {
    Register("compile/" + std::to_string(nodes), [&, nodes](benchmark::State& state) {
      return MeasureCompile(state, settings, nodes);
    });
  }
}

}  // namespace pullback::bench
