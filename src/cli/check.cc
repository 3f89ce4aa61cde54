#include <iostream>

#include "cli/inputs.h"
#include "pullback/gradient_check.h"

namespace pullback::cli {

void CheckGraph(const CheckArguments& arguments) {
  Loaded loaded = LoadGraph(arguments);
  const Graph& graph = loaded.graph;
  NamedTensors& inputs = loaded.inputs;
  MakeUpMissingInputs(graph, ReadDims(graph, arguments.dims), kCheckedDimSize, arguments.limits,
                      inputs);
  Values outputs;
  for (const NamedValue& output : graph.outputs()) {
    if (IsFloat(output.value.dtype())) outputs.push_back(output.value);
  }
  std::cout << arguments.graph << " is valid\n";
  if (outputs.empty()) {
    std::cout << "it has no float outputs, so there are no gradients to check\n";
    return;
  }
  const GradientReport report =
      OrFail(CheckGradients(graph, outputs, ToFeeds(inputs), arguments.options));
  if (!report.passed) throw Failure("gradient check " + report.ToString());
  std::cout << "gradient check " << report.ToString() << '\n';
}

}  // namespace pullback::cli
