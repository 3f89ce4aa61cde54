#pragma once

#include <benchmark/benchmark.h>
#include <pullback/pullback.h>

#include <functional>
#include <string>

namespace pullback::bench {

struct Settings {
  std::string arrays;
  std::string gradients;
  CompileOptions compile;
  int64_t batch_scale = 1;
  bool plans = false;
};

// Wall time, in microseconds. An error that `measure` returns is reported in place of a time.
void Register(const std::string& name, std::function<absl::Status(benchmark::State&)> measure);

// Runs the program until the benchmark has seen enough.
absl::Status TimeRuns(benchmark::State& state, const Settings& settings, const Program& program,
                      Feeds feeds, absl::Span<const MutableTensorView> outputs);
// Profiles a run and prints its plan, if the settings ask for that.
absl::Status ShowPlan(const benchmark::State& state, const Settings& settings,
                      const Program& program, Feeds feeds,
                      absl::Span<const MutableTensorView> outputs);

// step/NAME, variant/NAME and block/NAME, and queued/NAME, which does not wait for each step.
void RegisterSteps(const Settings& settings);
// op/NAME/SIZE/LAYOUT/PASS.
void RegisterOpSweep(const Settings& settings);
// epoch/NAME, and ranks/NAME, which needs mpirun. Under it the ranks train together.
void RegisterEpochs(const Settings& settings);
// transform/NAME.
void RegisterTransforms(const Settings& settings);
// control/NAME.
void RegisterControl(const Settings& settings);
// traced/NAME, which is control/NAME as Eigen code.
void RegisterTraced(const Settings& settings);
// science/NAME.
void RegisterScience(const Settings& settings);
// solvers/NAME, of differential equations.
void RegisterEquations(const Settings& settings);
// solvers/NAME, of Fourier transforms, special functions and tables.
void RegisterSignals(const Settings& settings);
// solvers/NAME, for factorizations and sparse products.
void RegisterLinearAlgebra(const Settings& settings);
// solvers/wave_NAME.
void RegisterWaves(const Settings& settings);
// call/NAME, runner/NAME and compile/NODES.
void RegisterOverheads(const Settings& settings);

}  // namespace pullback::bench
