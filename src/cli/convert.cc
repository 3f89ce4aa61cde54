#include "cli/inputs.h"

namespace pullback::cli {

void Convert(const ConvertArguments& arguments) {
  const Graph graph = LoadGraph(arguments).graph;
  const std::string extension = ExtensionOf(arguments.out);
  const bool only_weights = extension == ".safetensors" || extension == ".npz";
  OrFail(only_weights ? SaveWeights(graph, arguments.out) : Save(graph, arguments.out));
}

}  // namespace pullback::cli
