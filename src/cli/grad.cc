#include <iostream>

#include "cli/inputs.h"
#include "pullback/autodiff.h"
#include "pullback/io.h"

namespace pullback::cli {

void AddGradients(const GradArguments& arguments) {
  Graph graph = LoadGraph(arguments).graph;
  const Value result = OrFail(graph.Find(arguments.of));
  std::vector<NamedValue> wrt =
      arguments.wrt.empty() ? graph.parameters() : std::vector<NamedValue>();
  for (const std::string& name : arguments.wrt) wrt.push_back({name, OrFail(graph.Find(name))});
  if (wrt.empty()) {
    throw Failure("the graph has no parameters; name the values to differentiate by with --wrt");
  }

  Values values;
  for (const NamedValue& named : wrt) values.push_back(named.value);
  // A parameter that was not asked for by name may well belong to another output.
  GradOptions options = {.zeros_if_unused = arguments.wrt.empty()};
  if (!arguments.upstream.empty()) {
    options.upstream = graph.Input(arguments.upstream, result.dtype(), result.shape());
  }
  const Values gradients = Grad(result, values, options);
  for (size_t i = 0; i < wrt.size(); ++i) graph.Output("grad_" + wrt[i].name, gradients[i]);
  if (!graph.status().ok()) {
    // The message begins with a line of this file, which means nothing to the user.
    const std::string message(graph.status().message());
    throw Failure(arguments.graph + message.substr(message.find(": ")));
  }
  OrFail(Save(graph, arguments.out));
  for (const NamedValue& named : wrt) std::cerr << "added the output grad_" << named.name << '\n';
}

}  // namespace pullback::cli
