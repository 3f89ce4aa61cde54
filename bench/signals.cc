// Fourier transforms and the functions of statistics. peers/signals.py has each in JAX.
#include <pullback/ops/fourier.h>
#include <pullback/ops/interpolation.h>
#include <pullback/ops/special.h>

#include "problem.h"

namespace pullback::bench {
namespace {

// Σ |X|⁴, whose gradient takes a second transform.
Value Peakedness(Value spectrum) { return Sum(Square(Sum(Square(spectrum), {.axes = {-1}}))); }

template <int64_t kLength>
Values ComplexTransform(Problem& p) {
  const Value x = p.Input("x", {kLength, 2});
  return WithGradient(Peakedness(Fft(x)), {x});
}

template <int64_t kRows, int64_t kLength>
Values RealTransform(Problem& p) {
  const Value x = p.Input("x", {kRows, kLength});
  return WithGradient(Peakedness(Rfft(x)), {x});
}

// The log-likelihood of gamma lifetimes that have not ended yet.
Values Survival(Problem& p) {
  const Value shapes = p.Input("shapes", {10'000}, 0.5, 10);
  const Value ages = p.Input("ages", {10'000}, 0.1, 15);
  return WithGradient(Sum(Log(Gammaincc(shapes, ages))), {shapes, ages});
}

Values Lookup(Problem& p) {
  const Value x = p.Input("x", {100'000}, 0, 1000);
  const Value knots = CumSum(p.Input("gaps", {1000}, 0.5, 1.5));
  const Value values = p.Input("values", {1000});
  return WithGradient(Sum(Square(Interpolate(x, knots, values))), {x, values});
}

}  // namespace

void RegisterSignals(const Settings& settings) {
  const auto add = [&](const std::string& name, Values (*build)(Problem&)) {
    RegisterProblem(settings, "solvers/" + name, Through::kRunInto, build);
  };
  add("fft_4096", ComplexTransform<4096>);
  add("fft_4099", ComplexTransform<4099>);
  add("fft_65536", ComplexTransform<65'536>);
  add("fft_real_4096", RealTransform<1, 4096>);
  add("fft_real_200x512", RealTransform<200, 512>);
  add("survival", Survival);
  add("lookup", Lookup);
}

}  // namespace pullback::bench
