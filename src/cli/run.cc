#include <iostream>

#include "cli/inputs.h"

namespace pullback::cli {

void Run(const RunArguments& arguments) {
  const auto [graph, inputs, defaulted, dims] = LoadGraph(arguments);
  if (arguments.seed) graph.state().set_seed(*arguments.seed);

  const Program program = OrFail(CompileOutputs(graph, arguments.compile));
  std::vector<Tensor> results = OrFail(program.Run(ToFeeds(inputs)));

  NamedTensors named;
  for (size_t i = 0; const NamedValue& output : graph.outputs()) {
    if (arguments.out.empty()) std::cout << output.name << ": " << ToString(results[i]) << '\n';
    named.emplace(output.name, std::move(results[i++]));
  }
  if (!arguments.out.empty()) OrFail(SaveNpz(named, arguments.out));
}

}  // namespace pullback::cli
