#include <chrono>
#include <memory>

#include "model.h"
#include "suites.h"

namespace pullback::bench {
namespace {

// How many times faster than one core the plan's tasks would run on `cores`, were memory no limit.
double SpeedupOn(int64_t cores, const RunProfile& profile) {
  std::map<int, std::pair<double, double>> stages;  // All the work, and the longest group's rounds.
  for (size_t i = 0; const GroupSummary& group : profile.plan.groups) {
    const double seconds = profile.group_seconds[i++];
    const int64_t rounds = (group.tasks + cores - 1) / cores;
    auto& [work, longest] = stages[group.stage];
    work += seconds;
    longest =
        std::max(longest, seconds * static_cast<double>(rounds) / static_cast<double>(group.tasks));
  }
  double alone = 0;
  double shared = 0;
  for (const auto& [work, longest] : std::views::values(stages)) {
    alone += work;
    shared += std::max(longest, work / static_cast<double>(cores));
  }
  return alone / shared;
}

// Google Benchmark calls this several times. Only the first starts cold, so its counters are kept.
absl::Status MeasureStep(benchmark::State& state, const Workload& workload,
                         const Settings& settings, benchmark::UserCounters& counters) {
  absl::StatusOr<NamedTensors> given = NamedTensors();
  if (!settings.arrays.empty()) {
    given = LoadNpz(std::filesystem::path(settings.arrays) / (workload.name + ".npz"));
  }
  if (!given.ok()) return given.status();
  const ModelOptions options = {settings.batch_scale, settings.compile.device != "cpu"};
  Arrays arrays(*std::move(given));
  if (settings.arrays.empty()) {
    Model draws_the_arrays(arrays, workload.dtype, options);
    workload.build(draws_the_arrays);
  }

  const auto start = std::chrono::steady_clock::now();
  Model model(arrays, workload.dtype, options);
  const absl::StatusOr<Program> step =
      Compile(model.graph, {workload.build(model)}, settings.compile);
  if (!step.ok()) return step.status();
  Tensor loss(workload.dtype, {});
  const std::vector<MutableTensorView> outputs = {loss};
  if (absl::Status status = step->RunInto(model.feeds, outputs); !status.ok()) return status;
  if (counters.empty()) {
    counters["first_ms"] =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    counters["first_loss"] = loss.item();
    RunProfile profile;
    if (step->RunInto(model.feeds, outputs, {.profile = &profile}).ok()) {
      counters["speedup_on_16"] = SpeedupOn(16, profile);
    }
  }
  state.counters = counters;
  return TimeRuns(state, settings, *step, model.feeds, outputs);
}

}  // namespace

void RegisterSteps(const Settings& settings) {
  for (const auto& [prefix, workloads] :
       {std::pair("step/", Workloads()), std::pair("variant/", Variants())}) {
    for (const Workload& workload : workloads) {
      Register(prefix + workload.name,
               [&settings, workload,
                counters = std::make_shared<benchmark::UserCounters>()](benchmark::State& state) {
                 return MeasureStep(state, workload, settings, *counters);
               });
    }
  }
}

}  // namespace pullback::bench
