#include <unistd.h>

#include <chrono>
#include <iostream>

#include "cli/inputs.h"
#include "pullback/gradient_check.h"

namespace pullback::cli {
namespace {

// A terminal's line is written over, by the next one and at last by the result.
auto ProgressLines() {
  using Clock = std::chrono::steady_clock;
  return [terminal = isatty(STDERR_FILENO) != 0, last = Clock::now()](double done) mutable {
    if (Clock::now() - last < std::chrono::milliseconds(terminal ? 100 : 2000)) return;
    last = Clock::now();
    std::cerr << "checked " << static_cast<int>(100 * done) << (terminal ? "%\r" : "%\n");
  };
}

}  // namespace

void CheckGraph(const CheckArguments& arguments) {
  Loaded loaded = LoadGraph(arguments, OtherGraphs::kKeepDims);
  const Graph& graph = loaded.graph;
  NamedTensors& inputs = loaded.inputs;
  MakeUpMissingInputs(graph, loaded.dims, kCheckedDimSize, arguments.limits, inputs);
  Values outputs;
  for (const NamedValue& output : graph.outputs()) {
    if (IsFloat(output.value.dtype())) outputs.push_back(output.value);
  }
  std::cout << arguments.graph << " is valid\n";
  if (outputs.empty()) {
    std::cout << "it has no float outputs, so there are no gradients to check\n";
    return;
  }
  GradientCheckOptions options = arguments.options;
  options.on_progress = ProgressLines();
  const GradientReport report = OrFail(CheckGradients(graph, outputs, ToFeeds(inputs), options));
  if (!report.passed) throw Failure("gradient check " + report.ToString());
  std::cout << "gradient check " << report.ToString() << '\n';
}

}  // namespace pullback::cli
