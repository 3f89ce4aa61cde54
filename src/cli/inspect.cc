#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/inputs.h"
#include "cli/table.h"

namespace pullback::cli {
namespace {

void PrintSummary(const Graph& graph, bool with_values) {
  std::vector<Row> rows = {{"kind", "name", "dtype", "shape"}};
  for (const auto& [kind, values] :
       {std::pair("input", graph.inputs()), std::pair("parameter", graph.parameters()),
        std::pair("variable", graph.variables()),
        std::pair("value", with_values ? graph.named_values() : std::vector<NamedValue>()),
        std::pair("output", graph.outputs())}) {
    for (const auto& [name, value] : values) {
      rows.push_back({kind, name, std::string(DTypeName(value.dtype())), ToString(value.shape())});
    }
  }
  PrintTable(rows);
  int64_t trainable = 0;
  int64_t bytes = 0;
  for (const auto& [name, value] : graph.parameters()) {
    const int64_t count = ElementCount(value.shape()).size();
    trainable += count;
    bytes += count * SizeOf(OrFail(graph.state().StorageOf(name)));
  }
  std::cout << "\ntrainable values: " << trainable << ", in " << BytesText(bytes)
            << "\nnodes: " << CountsText(graph.CountOps()) << '\n';
}

void PrintPlan(const Graph& graph, const DimBindings& dims, const InspectArguments& arguments) {
  const DimBindings bindings = BindOthers(graph, dims, kUsualDimSize);
  const PlanSummary plan =
      OrFail(OrFail(CompileOutputs(graph, arguments.compile)).Summarize(bindings));
  std::cout << "\nplan" << (bindings.empty() ? "" : " for ")
            << absl::StrJoin(bindings, ", ", absl::PairFormatter("=")) << ": " << MemoryText(plan)
            << '\n';
  std::vector<Row> rows = {{"stage", "on", "rows", "tile", "tasks", "primitives"}};
  for (const GroupSummary& group : plan.groups) {
    rows.push_back({absl::StrCat(group.stage), ToString(group.runs_on), absl::StrCat(group.rows),
                    absl::StrCat(group.tile_rows), absl::StrCat(group.tasks),
                    PrimitivesText(group)});
  }
  PrintTable(rows);
}

}  // namespace

void Inspect(const InspectArguments& arguments) {
  const Loaded loaded =
      LoadGraph(arguments, arguments.plan ? OtherGraphs::kKeepDims : OtherGraphs::kRefuseDims);
  const Graph& graph = loaded.graph;
  PrintSummary(graph, arguments.values);
  if (arguments.plan) PrintPlan(graph, loaded.dims, arguments);
}

}  // namespace pullback::cli
