// Derivatives beyond backprop. peers/transforms.py has the first two in JAX.
#include <cmath>

#include "model.h"
#include "suites.h"

namespace pullback::bench {
namespace {

Values DenseHessian(Model& m) {
  const Value x = m.Input("x", {100});
  const Value head = Slice(x, {.stop = -1});
  return {Hessian(
      Sum(100 * Square(Slice(x, {.start = 1}) - Square(head)) + Square(1 - head)) + LogSumExp(x),
      x)};
}

Values PerExampleGradients(Model& m) {
  return Vmap({m.Input("x", {32, 16}), m.Input("y", {32, 1})}, [&](const Values& example) {
    const Value h = Tanh(m.Dense("l1", Tanh(m.Dense("l0", example[0], 64)), 64));
    const Value loss = SquaredError(m.Dense("l2", h, 1), example[1]);
    Values parameters;
    for (const NamedValue& parameter : m.graph.parameters()) parameters.push_back(parameter.value);
    return Grad(loss, parameters);
  });
}

// The residual of Bratu's problem, u″ + eᵘ = 0.
Value Bratu(Value u) {
  const Value padded = Pad(u, {1}, {1});
  return Slice(padded, {.stop = -2}) - 2 * u + Slice(padded, {.start = 2}) + 1e-8 * Exp(u);
}

Values SparseBratu(Model& m) {
  const Value u = m.Input("u", {10'000});
  return {SparseJacobian(Bratu(u), u).values};
}

Values LongScan(Model& m, int64_t checkpoint_every) {
  const Value weights = m.Parameter("w", {64, 64}, 0.1);
  const auto step = [&](const Values& h, const Values&) {
    return ScanResult{{h[0] + 0.01 * Tanh(MatMul(h[0], weights))}};
  };
  const Value loss = Sum(Square(Scan({m.Input("h", {8, 64})}, {}, step,
                                     {.length = 10'000, .checkpoint_every = checkpoint_every})
                                    .carries[0]));
  return {loss, Grad(loss, weights)};
}

absl::Status Measure(benchmark::State& state, const Settings& settings, DType dtype,
                     const std::function<Values(Model&)>& build) {
  Arrays arrays;
  Model model(arrays, dtype);
  const absl::StatusOr<Program> program = Compile(model.graph, build(model), settings.compile);
  if (!program.ok()) return program.status();
  absl::StatusOr<std::vector<Tensor>> results = program->Run(model.feeds);
  if (!results.ok()) return results.status();
  state.counters["planned_bytes"] = static_cast<double>(program->Summarize().value().arena_bytes);
  return TimeRuns(state, settings, *program, model.feeds,
                  std::vector<MutableTensorView>(results->begin(), results->end()));
}

}  // namespace

void RegisterTransforms(const Settings& settings) {
  const auto add = [&](const std::string& name, DType dtype,
                       const std::function<Values(Model&)>& build) {
    Register("transform/" + name, [=, &settings](benchmark::State& state) {
      return Measure(state, settings, dtype, build);
    });
  };
  add("hessian", kFloat64, DenseHessian);
  add("per_example", kFloat32, PerExampleGradients);
  add("tridiagonal", kFloat64, [](Model& m) { return Values{Bratu(m.Input("u", {10'000}))}; });
  add("tridiagonal_jacobian", kFloat64, SparseBratu);
  add("scan", kFloat32, [](Model& m) { return LongScan(m, 0); });
  add("scan_checkpointed", kFloat32, [](Model& m) { return LongScan(m, 100); });
}

}  // namespace pullback::bench
