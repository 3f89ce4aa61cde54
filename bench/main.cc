// Google Benchmark's flags, and these:
//   --arrays=DIR           takes each workload's numbers from DIR/NAME.npz
//   --threads=N            default: every core
//   --instruction_set=SET  such as avx2
//   --plans                prints each plan, with the time of each primitive
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string_view>

#include "model.h"
#include <cstdio>

namespace pullback::bench {
namespace {

struct Settings {
  std::string arrays;
  CompileOptions compile;
  bool plans = false;
};

void PrintPlan(const PlanSummary& plan, const RunProfile& profile) {
  for (size_t i = 0; const GroupSummary& group : plan.groups) {
    std::cerr << "stage " << group.stage << ": " << group.ops.size() << " ops on " << group.rows << " rows in tiles of " << group.tile_rows
              << ", " << group.tasks << " tasks, " << 1e6 * profile.group_seconds[i++] << " us\n";
  }
  std::cerr << "arena " << plan.arena_bytes << " bytes, scratch " << plan.scratch_bytes << " bytes\n";
  for (const RunProfile::OpTime& op : profile.ops) std::cerr << 1e6 * op.seconds << " us\t" << op.primitive << '\t' << op.source << '\n';
}

// Google Benchmark calls this several times, and the first call is the one that starts cold.
class StepBenchmark {
 public:
  StepBenchmark(Workload workload, const Settings& settings)
      : workload_(std::move(workload)), settings_(settings) {}

  void operator()(benchmark::State& state) {
    if (absl::Status status = Measure(state); !status.ok())
      state.SkipWithError(status.ToString().c_str());
  }

 private:
  absl::Status Measure(benchmark::State& state) {
    absl::StatusOr<NamedTensors> given = NamedTensors();
    if (!settings_.arrays.empty())
      given = LoadNpz(std::filesystem::path(settings_.arrays) / (workload_.name + ".npz"));
    if (!given.ok()) return given.status();
    Arrays arrays(*std::move(given));
    Model draws_the_arrays(arrays, workload_.dtype);
    workload_.build(draws_the_arrays);

    const auto start = std::chrono::steady_clock::now();
    Model model(arrays, workload_.dtype);
    const absl::StatusOr<Program> step =
        Compile(model.graph, {workload_.build(model)}, settings_.compile);
    if (!step.ok()) return step.status();
    Tensor loss(workload_.dtype, {});
    const std::vector<MutableTensorView> outputs = {loss};
    absl::Status status = step->RunInto(model.feeds, outputs);
    if (counters_.empty()) {
      counters_["first_ms"] =
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
              .count();
      counters_["first_loss"] = loss.item();
      if (settings_.plans) {
        RunProfile profile;
        for (int warming = 0; warming < 20; ++warming) status.Update(step->RunInto(model.feeds, outputs, {.profile = &profile}));
        PrintPlan(*step->Summarize(), profile);
      }
    }
    while (state.KeepRunning()) status.Update(step->RunInto(model.feeds, outputs));
    state.counters = counters_;
    return status;
  }

  Workload workload_;
  const Settings& settings_;
  benchmark::UserCounters counters_;
};

bool ReadFlag(std::string_view flag, Settings& settings) {
  const std::string value(flag.substr(flag.find('=') + 1));
  if (flag.starts_with("--arrays="))
    settings.arrays = value;
  else if (flag.starts_with("--threads="))
    settings.compile.threads = std::stoi(value);
  else if (flag.starts_with("--instruction_set="))
    settings.compile.instruction_set = value;
  else if (flag == "--plans")
    settings.plans = true;
  else
    return false;
  return true;
}

}  // namespace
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
  for (const bench::Workload& workload : bench::Workloads()) {
    const auto run = std::make_shared<bench::StepBenchmark>(workload, settings);
    benchmark::RegisterBenchmark(("step/" + workload.name).c_str(),
                                 [run](benchmark::State& state) { (*run)(state); })
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
