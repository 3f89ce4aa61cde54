// Samples a hierarchical model, Rubin's eight schools, by Hamiltonian Monte Carlo. Each school's
// coaching has its own effect, drawn from one normal distribution and measured with a known error.
// All chains, with their draws, gradients and tuning, are one program that runs once.
#include <cstdio>
#include <iostream>

#include "pullback/ops/distributions.h"
#include "pullback/pullback.h"

namespace pb = pullback;

namespace {

constexpr int64_t kSchools = 8;
constexpr int64_t kChains = 16;
constexpr int64_t kWarmUp = 500;
constexpr int64_t kDraws = 4000;
constexpr int64_t kLeaps = 16;

// A position has no constraints, and about unit scale in every direction. The effects are
// written as mean + spread·z, which spares the sampler a funnel where the spread is small.
struct Parameters {
  explicit Parameters(pb::Value position)
      : mean(5 * position[0]), log_spread(position[1]), z(position[{.start = 2}]) {}

  pb::Value spread() const { return Exp(log_spread); }
  pb::Value effects() const { return mean + spread() * z; }

  pb::Value mean;
  pb::Value log_spread;
  pb::Value z;
};

// Up to a constant. The term log_spread is the Jacobian of the exponential.
pb::Value LogPosterior(pb::Graph& graph, pb::Value position) {
  const pb::Value measured = graph.Constant(std::vector<double>{28, 8, -3, 7, -1, 1, 18, 12});
  const pb::Value errors = graph.Constant(std::vector<double>{15, 10, 16, 11, 9, 11, 10, 18});
  const Parameters p(position);
  return NormalLogDensity(p.mean, 0, 5) + CauchyLogDensity(p.spread(), 0, 5) + p.log_spread +
         Sum(NormalLogDensity(p.z, 0, 1)) + Sum(NormalLogDensity(measured, p.effects(), errors));
}

struct Transition {
  pb::Value position;
  pb::Value acceptance;
};

Transition Move(pb::Graph& graph, pb::Value start, pb::Value step_size) {
  const pb::RandomOptions wide = {.dtype = pb::kFloat64};
  // A step of varying size keeps the paths from closing on themselves.
  const pb::Value step = step_size * (0.5 + RandomUniform(graph, {}, wide));
  const auto leap = [&](const pb::Values& state, const pb::Values&) {
    const pb::Value halfway = state[0] + step / 2 * state[1];
    const pb::Value momentum = state[1] + step * Grad(LogPosterior(graph, halfway), halfway);
    return pb::ScanResult{{halfway + step / 2 * momentum, momentum}};
  };
  const auto energy = [&](const pb::Values& state) {
    return Sum(Square(state[1])) / 2 - LogPosterior(graph, state[0]);
  };
  const pb::Values before = {start, RandomNormal(graph, start.shape(), wide)};
  const pb::Values after = Scan(before, {}, leap, {.length = kLeaps}).carries;
  const pb::Value odds = Exp(energy(before) - energy(after));
  const pb::Value acceptance = Where(IsNan(odds), 0, Minimum(odds, 1));
  return {Where(RandomUniform(graph, {}, wide) < acceptance, after[0], start), acceptance};
}

// The draws of the mean, the spread and the first school's effect, and the chances of acceptance.
pb::Values Chain(pb::Graph& graph, pb::Value start) {
  const auto tune = [&](const pb::Values& state, const pb::Values&) {
    const Transition next = Move(graph, state[0], state[1]);
    return pb::ScanResult{{next.position, state[1] * Exp(0.05 * (next.acceptance - 0.9))}};
  };
  const pb::Values tuned =
      pb::Scan({start, graph.Full({}, 0.1, pb::kFloat64)}, {}, tune, {.length = kWarmUp}).carries;
  const auto draw = [&](const pb::Values& state, const pb::Values&) {
    const Transition next = Move(graph, state[0], tuned[1]);
    const Parameters p(next.position);
    return pb::ScanResult{{next.position}, {p.mean, p.spread(), p.effects()[0], next.acceptance}};
  };
  return pb::Scan({tuned[0]}, {}, draw, {.length = kDraws}).outputs;
}

}  // namespace

int main() {
  pb::Graph graph;
  const pb::Value starts = RandomNormal(graph, {kChains, 2 + kSchools}, {.dtype = pb::kFloat64});
  pb::Values summaries;
  for (const pb::Value draws :
       pb::Vmap({starts}, [&](const pb::Values& start) { return Chain(graph, start[0]); })) {
    summaries.push_back(pb::Stack({Mean(draws), Std(draws)}));
  }

  const auto program = Compile(graph, summaries);
  const auto results = program.ok() ? program->Run() : program.status();
  if (!results.ok()) {
    std::cerr << results.status() << '\n';
    return 1;
  }
  for (size_t i = 0; const char* name : {"mean", "spread", "first effect", "acceptance"}) {
    const std::vector<double> summary = (*results)[i++].ToDoubles();
    std::printf("%s: %.2f ± %.2f\n", name, summary[0], summary[1]);
  }
}
