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
  const std::string extension = ExtensionOf(arguments.out);
  Loaded loaded =
      LoadGraph(arguments, extension == ".c" ? OtherGraphs::kKeepDims : OtherGraphs::kRefuseDims);
  Graph& graph = loaded.graph;
  if (!arguments.adapters.empty()) graph = OrFail(MergeLora(graph));
  for (const DType dtype : {kBFloat16, kFloat16, kFloat32}) {
    if (arguments.store_as == DTypeName(dtype)) StoreParametersAs(graph, dtype);
  }
  if (extension != ".c" && arguments.training) {
    throw Failure("--training and --inference are only for a .c file");
  }
  OrFail(SaveModel(graph, arguments.out,
                   {{loaded.dims.begin(), loaded.dims.end()}, arguments.training}));
}

}  // namespace pullback::cli
