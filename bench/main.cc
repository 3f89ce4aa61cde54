// Google Benchmark's flags, and these:
//   --arrays=DIR           takes each workload's numbers from DIR/NAME.npz
//   --gradients=DIR        saves each workload's loss and gradients, without dropout, as
//   DIR/NAME.npz
//   --threads=N            default: every core
//   --instruction_set=SET  such as avx2
//   --device=DEVICE        such as cuda
//   --allow_tf32, --mixed_precision
//   --batch_scale=N        multiplies the batch of the nine workloads
//   --plans                prints each plan, with the time of each primitive
#include <iostream>
#include <string_view>

#include "suites.h"

namespace pullback::bench {
namespace {

void PrintPlan(const RunProfile& profile) {
  const PlanSummary& plan = profile.plan;
  for (size_t i = 0; const GroupSummary& group : plan.groups) {
    std::cerr << "stage " << group.stage << ": " << group.ops.size() << " ops on " << group.rows
              << " rows in tiles of " << group.tile_rows << ", " << group.tasks << " tasks, "
              << 1e6 * profile.group_seconds[i++] << " us\n";
  }
  std::cerr << "arena " << plan.arena_bytes << " bytes, scratch " << plan.scratch_bytes
            << " bytes\n";
  for (const RunProfile::OpTime& op : profile.ops) {
    std::cerr << 1e6 * op.seconds << " us\t" << op.primitive << '\t' << op.source << '\n';
  }
}

bool ReadFlag(std::string_view flag, Settings& settings) {
  const std::string value(flag.substr(flag.find('=') + 1));
  if (flag.starts_with("--arrays=")) {
    settings.arrays = value;
  } else if (flag.starts_with("--gradients=")) {
    settings.gradients = value;
  } else if (flag.starts_with("--threads=")) {
    settings.compile.threads = std::stoi(value);
  } else if (flag.starts_with("--instruction_set=")) {
    settings.compile.instruction_set = value;
  } else if (flag.starts_with("--device=")) {
    settings.compile.device = value;
  } else if (flag.starts_with("--batch_scale=")) {
    settings.batch_scale = std::stoi(value);
  } else if (flag == "--allow_tf32") {
    settings.compile.allow_tf32 = true;
  } else if (flag == "--mixed_precision") {
    settings.compile.mixed_precision = true;
  } else if (flag == "--plans") {
    settings.plans = true;
  } else {
    return false;
  }
  return true;
}

}  // namespace

void Register(const std::string& name, std::function<absl::Status(benchmark::State&)> measure) {
  benchmark::RegisterBenchmark(name.c_str(),
                               [measure = std::move(measure)](benchmark::State& state) {
                                 if (const absl::Status status = measure(state); !status.ok()) {
                                   state.SkipWithError(status.ToString().c_str());
                                 }
                               })
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

absl::Status TimeRuns(benchmark::State& state, const Settings& settings, const Program& program,
                      Feeds feeds, absl::Span<const MutableTensorView> outputs) {
  absl::Status status = program.RunInto(feeds, outputs);
  while (state.KeepRunning()) status.Update(program.RunInto(feeds, outputs));
  status.Update(ShowPlan(state, settings, program, feeds, outputs));
  return status;
}

absl::Status ShowPlan(const benchmark::State& state, const Settings& settings,
                      const Program& program, Feeds feeds,
                      absl::Span<const MutableTensorView> outputs) {
  absl::Status status;
  // Google Benchmark calls this several times, and begins with one iteration.
  if (settings.plans && state.max_iterations == 1) {
    RunProfile profile;
    for (int warming = 0; warming < 20; ++warming) {
      status.Update(program.RunInto(feeds, outputs, {.profile = &profile}));
    }
    if (status.ok()) PrintPlan(profile);
  }
  return status;
}

}  // namespace pullback::bench

int main(int argc, char** argv) {
  namespace bench = pullback::bench;
  benchmark::Initialize(&argc, argv);
  bench::Settings settings;
  for (const char* flag : std::span(argv, argc).subspan(1)) {
    if (bench::ReadFlag(flag, settings)) continue;
    std::cerr << "unknown flag " << flag << '\n';
    return 2;
  }
  bench::RegisterSteps(settings);
  bench::RegisterOverheads(settings);
  bench::RegisterTransforms(settings);
  bench::RegisterControl(settings);
  bench::RegisterTraced(settings);
  bench::RegisterScience(settings);
  bench::RegisterEquations(settings);
  bench::RegisterSignals(settings);
  bench::RegisterLinearAlgebra(settings);
  bench::RegisterWaves(settings);
  bench::RegisterEpochs(settings);
  bench::RegisterOpSweep(settings);
  benchmark::RunSpecifiedBenchmarks();
}
