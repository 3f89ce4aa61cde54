#include "cli/inputs.h"

namespace pullback::cli {
namespace {

void StoreParametersAs(const Graph& graph, DType dtype) {
  for (const auto& [name, value] : graph.parameters()) {
    if (value.dtype() == kFloat32) OrFail(graph.state().StoreAs(name, dtype));
  }
}

}  // namespace

absl::Status SaveModel(const Graph& graph, const std::filesystem::path& path,
                       const SaveOptions& options) {
  const std::string extension = ExtensionOf(path);
  return extension == ".safetensors" || extension == ".npz" ? SaveWeights(graph, path)
                                                            : Save(graph, path, options);
}

void Convert(const ConvertArguments& arguments) {
  Graph graph = LoadGraph(arguments).graph;
  if (!arguments.adapters.empty()) graph = OrFail(MergeLora(graph));
  for (const DType dtype : {kBFloat16, kFloat16, kFloat32}) {
    if (arguments.store_as == DTypeName(dtype)) StoreParametersAs(graph, dtype);
  }
  const std::string extension = ExtensionOf(arguments.out);
  const DimBindings dims = ReadDims(graph, arguments.dims);
  if (extension != ".c" && (!dims.empty() || arguments.training)) {
    throw Failure("--dim, --training and --inference are only for a .c file");
  }
  OrFail(SaveModel(graph, arguments.out, {{dims.begin(), dims.end()}, arguments.training}));
}

}  // namespace pullback::cli
