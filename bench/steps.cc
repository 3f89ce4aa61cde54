#include <chrono>
#include <memory>
#include <optional>
#include <ranges>

#include "many_cores.h"
#include "model.h"
#include "suites.h"

namespace pullback::bench {
namespace {

// It waits as often as JAX's compiled loop does.
absl::Status TimeQueuedRuns(benchmark::State& state, const Program& program, Feeds feeds,
                            absl::Span<const MutableTensorView> outputs) {
  constexpr int kRunsPerFlush = 16;
  const auto run_some = [&] {
    absl::Status status;
    for (int run = 0; run < kRunsPerFlush; ++run) status.Update(program.Enqueue(feeds, outputs));
    status.Update(program.Flush());
    return status;
  };
  absl::Status status = run_some();
  while (state.KeepRunningBatch(kRunsPerFlush)) status.Update(run_some());
  return status;
}

// A workload's numbers, and what its first step showed.
class StepBenchmark {
 public:
  StepBenchmark(Workload workload, const Settings& settings)
      : workload_(std::move(workload)), settings_(settings) {}

  // Google Benchmark calls this several times. Only the first starts cold, so its counters are
  // kept.
  absl::Status Measure(benchmark::State& state, bool queued) {
    const bool is_first = !arrays_.has_value();
    if (absl::Status status = is_first ? FindArrays() : absl::OkStatus(); !status.ok()) {
      return status;
    }

    const auto start = std::chrono::steady_clock::now();
    Model model = NewModel();
    const Value output = workload_.build(model);
    const absl::StatusOr<Program> step = Compile(model.graph, {output}, settings_.compile);
    if (!step.ok()) return step.status();
    Tensor loss(workload_.dtype, {});
    const std::vector<MutableTensorView> outputs = {loss};
    if (absl::Status status = step->RunInto(model.feeds, outputs); !status.ok()) return status;
    if (is_first) {
      counters_["first_ms"] =
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
              .count();
      counters_["first_loss"] = loss.item();
      if (settings_.compile.device == "cpu") {
        const absl::StatusOr<double> speedup =
            EstimateSpeedup(16, model.graph, output, settings_.compile, model.feeds);
        if (!speedup.ok()) return speedup.status();
        counters_["speedup_on_16"] = *speedup;
      }
      if (absl::Status status = SaveGradients(); !status.ok()) return status;
    }
    state.counters = counters_;
    return queued ? TimeQueuedRuns(state, *step, model.feeds, outputs)
                  : TimeRuns(state, settings_, *step, model.feeds, outputs);
  }

 private:
  Model NewModel() {
    return Model(*arrays_, workload_.dtype,
                 {settings_.batch_scale, settings_.compile.device != "cpu"});
  }

  std::filesystem::path FileIn(const std::filesystem::path& folder) const {
    return folder / (workload_.name + ".npz");
  }

  absl::Status FindArrays() {
    if (settings_.arrays.empty()) {
      arrays_.emplace();
      Model draws_the_arrays = NewModel();
      workload_.build(draws_the_arrays);
      return absl::OkStatus();
    }
    absl::StatusOr<NamedTensors> given = LoadNpz(FileIn(settings_.arrays));
    if (!given.ok()) return given.status();
    arrays_.emplace(*std::move(given));
    return absl::OkStatus();
  }

  // Each engine draws masks of its own, so only without dropout can two be compared. The models
  // that normalize batches have none.
  absl::Status SaveGradients() {
    if (settings_.gradients.empty()) return absl::OkStatus();
    Model model = NewModel();
    const Value loss = workload_.build(model);
    const auto parameters = std::views::values(model.parameters);
    Values outputs = Grad(loss, Values(parameters.begin(), parameters.end()));
    outputs.push_back(loss);
    CompileOptions options = settings_.compile;
    options.training = model.normalizes_batches;
    const absl::StatusOr<Program> program = Compile(model.graph, outputs, options);
    if (!program.ok()) return program.status();
    const absl::StatusOr<std::vector<Tensor>> results = program->Run(model.feeds);
    if (!results.ok()) return results.status();
    NamedTensors named = {{"loss", results->back()}};
    for (size_t i = 0; const std::string& name : std::views::keys(model.parameters)) {
      named[name] = (*results)[i++];
    }
    return SaveNpz(named, FileIn(settings_.gradients));
  }

  Workload workload_;
  const Settings& settings_;
  std::optional<Arrays> arrays_;
  benchmark::UserCounters counters_;
};

}  // namespace

void RegisterSteps(const Settings& settings) {
  const auto add = [](const std::string& name, std::shared_ptr<StepBenchmark> steps, bool queued) {
    Register(name, [steps = std::move(steps), queued](benchmark::State& state) {
      return steps->Measure(state, queued);
    });
  };
  for (const Workload& workload : Workloads()) {
    const auto steps = std::make_shared<StepBenchmark>(workload, settings);
    add("step/" + workload.name, steps, false);
    add("queued/" + workload.name, steps, true);
  }
  for (const Workload& variant : Variants()) {
    add("variant/" + variant.name, std::make_shared<StepBenchmark>(variant, settings), false);
  }
  for (const Workload& block : Blocks()) {
    add("block/" + block.name, std::make_shared<StepBenchmark>(block, settings), false);
  }
}

}  // namespace pullback::bench
