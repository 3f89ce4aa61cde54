#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/inputs.h"
#include "cli/table.h"

namespace pullback::cli {
namespace {

constexpr size_t kCostliestShown = 10;

double SecondsOf(const auto& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string TimeText(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  return seconds >= 1e-3 ? absl::StrFormat("%.2f ms", 1e3 * seconds)
                         : absl::StrFormat("%.2f us", 1e6 * seconds);
}

// Runs are timed in batches, since reading the clock costs as much as a small graph.
void PrintRunTime(double seconds, const auto& run) {
  constexpr double kSecondsPerBatch = 1e-3;
  std::vector<double> times;
  int64_t runs = 0;
  for (int64_t batch = 1; seconds > 0;) {
    const double taken = SecondsOf([&] {
      for (int64_t i = 0; i < batch; ++i) run();
    });
    times.push_back(taken / static_cast<double>(batch));
    runs += batch;
    seconds -= taken;
    if (taken < kSecondsPerBatch) batch *= 2;
  }
  std::ranges::sort(times);
  std::cout << "run: " << TimeText(times[times.size() / 2]) << " (median of " << runs
            << " runs), at best " << TimeText(times[0]) << '\n';
}

// Puts each row's share of the time in front of it.
void PrintCostliest(Row heading, std::vector<std::pair<double, Row>> timed) {
  double total = 0;
  for (const auto& [seconds, row] : timed) total += seconds;
  std::ranges::sort(timed, std::greater());
  timed.resize(std::min(timed.size(), kCostliestShown));
  heading.insert(heading.begin(), "share");
  std::vector<Row> rows = {heading};
  for (auto& [seconds, row] : timed) {
    row.insert(row.begin(), absl::StrFormat("%.1f%%", total > 0 ? 100 * seconds / total : 0));
    rows.push_back(row);
  }
  std::cout << '\n';
  PrintTable(rows);
}

// A scope up to its first numbered part, such as "transformer/h.0", and without a node's own name.
std::string LayerOf(const Graph& graph, const std::string& scope) {
  std::vector<std::string> parts = absl::StrSplit(scope, '/', absl::SkipEmpty());
  if (parts.size() > 1 && graph.Find(scope).ok()) parts.pop_back();
  const auto numbered = std::ranges::find_if(
      parts, [](const auto& part) { return absl::ascii_isdigit(part.back()); });
  return absl::StrJoin(parts.begin(), numbered == parts.end() ? numbered : numbered + 1, "/");
}

void PrintCostliestOf(const std::string& heading, const std::map<std::string, double>& by_name) {
  std::vector<std::pair<double, Row>> timed;
  for (const auto& [name, seconds] : by_name) timed.push_back({seconds, {name}});
  PrintCostliest({heading}, timed);
}

void PrintProfile(const Graph& graph, const RunProfile& profile) {
  std::cout << "memory: " << MemoryText(profile.plan) << '\n';
  std::vector<std::pair<double, Row>> groups;
  for (size_t i = 0; const GroupSummary& group : profile.plan.groups) {
    groups.push_back({profile.group_seconds[i],
                      {absl::StrCat(i), absl::StrCat(group.stage), absl::StrCat(group.tasks),
                       PrimitivesText(group)}});
    ++i;
  }
  PrintCostliest({"group", "stage", "tasks", "primitives"}, groups);

  std::map<std::string, double> by_layer;
  std::map<std::string, double> by_source;
  for (const RunProfile::OpTime& op : profile.ops) {
    const std::string layer = LayerOf(graph, op.scope);
    by_layer[layer.empty() ? "(none)" : layer] += op.seconds;
    by_source[op.source] += op.seconds;
  }
  if (by_layer.size() > 1 && by_layer.size() < by_source.size()) {
    PrintCostliestOf("layer", by_layer);
  }
  PrintCostliestOf("node", by_source);
}

}  // namespace

void Bench(const BenchArguments& arguments) {
  Loaded loaded = LoadGraph(arguments, OtherGraphs::kKeepDims);
  const Graph& graph = loaded.graph;
  NamedTensors& inputs = loaded.inputs;
  MakeUpMissingInputs(graph, loaded.dims, kUsualDimSize, arguments.limits, inputs);
  const std::vector<Feed> feeds = ToFeeds(inputs);

  std::optional<Program> program;
  std::vector<Tensor> results;
  const double first = SecondsOf([&] {
    program = OrFail(CompileOutputs(graph, arguments.compile));
    results = OrFail(program->Run(feeds));
  });
  std::cout << "compile and first run: " << TimeText(first) << '\n';

  const std::vector<MutableTensorView> outputs(results.begin(), results.end());
  PrintRunTime(arguments.seconds, [&] { OrFail(program->RunInto(feeds, outputs)); });

  RunProfile profile;
  OrFail(program->RunInto(feeds, outputs, {.profile = &profile}));
  PrintProfile(graph, profile);
  if (!arguments.trace.empty()) OrFail(SaveChromeTrace(profile, arguments.trace));
}

}  // namespace pullback::cli
