#include <algorithm>
#include <iostream>
#include <random>

#include "cli/inputs.h"
#include "pullback/gradient_check.h"

namespace pullback::cli {
namespace {

constexpr int64_t kSizeOfUnboundDims = 3;

DimBindings BindGiven(const Graph& graph, const NamedTensors& inputs) {
  DimBindings bindings;
  for (const auto& [name, value] : graph.inputs()) {
    const auto given = inputs.find(name);
    if (given == inputs.end() || given->second.rank() != value.rank()) continue;
    for (size_t axis = 0; const Dim& dim : value.shape()) {
      if (dim.is_name()) bindings.emplace(dim.ToString(), given->second.shape()[axis]);
      ++axis;
    }
  }
  return bindings;
}

// Floats between 0.1 and 0.9 suit logarithms and probabilities, and the integer 0 is a valid index.
void MakeUpMissingInputs(const Graph& graph, NamedTensors& inputs) {
  const DimBindings bindings = BindOthers(graph, BindGiven(graph, inputs), kSizeOfUnboundDims);
  std::mt19937_64 random(graph.state().seed());
  std::uniform_real_distribution<double> uniform(0.1, 0.9);
  for (const auto& [name, value] : graph.inputs()) {
    if (inputs.contains(name)) continue;
    Extents shape;
    for (const Dim& dim : value.shape())
      shape.push_back(std::max<int64_t>(dim.Bind(bindings).size(), 0));
    Tensor drawn(kFloat64, shape);
    for (double& element : drawn.values<double>()) element = uniform(random);
    inputs.emplace(name, drawn.Cast(value.dtype()));
    std::cerr << "made up the input " << name << ", of shape " << ToString(shape) << '\n';
  }
}

}  // namespace

void CheckGraph(const CheckArguments& arguments) {
  const Graph graph = OrFail(Load(arguments.graph));
  NamedTensors inputs = ReadInputs(graph, arguments.inputs);
  MakeUpMissingInputs(graph, inputs);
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
      OrFail(CheckGradients(graph, outputs, ToFeeds(inputs), {.order = arguments.order}));
  if (!report.passed) throw Failure("gradient check " + report.ToString());
  std::cout << "gradient check " << report.ToString() << '\n';
}

}  // namespace pullback::cli
