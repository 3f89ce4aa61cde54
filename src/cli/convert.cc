#include "cli/inputs.h"

namespace pullback::cli {

void Convert(const ConvertArguments& arguments) {
  const Graph graph = LoadGraph(arguments).graph;
  const std::string extension = ExtensionOf(arguments.out);
  const DimBindings dims = ReadDims(graph, arguments.dims);
  if (extension != ".c" && (!dims.empty() || arguments.training)) {
    throw Failure("--dim, --training and --inference are only for a .c file");
  }
  if (extension == ".safetensors" || extension == ".npz") {
    return OrFail(SaveWeights(graph, arguments.out));
  }
  OrFail(Save(graph, arguments.out, {{dims.begin(), dims.end()}, arguments.training}));
}

}  // namespace pullback::cli
