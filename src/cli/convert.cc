#include "cli/inputs.h"

namespace pullback::cli {

void Convert(const ConvertArguments& arguments) {
  const Graph graph = LoadGraph(arguments).graph;
  const bool only_weights =
      arguments.out.ends_with(".safetensors") || arguments.out.ends_with(".npz");
  OrFail(only_weights ? SaveWeights(graph, arguments.out) : Save(graph, arguments.out));
}

}  // namespace pullback::cli
