#include <algorithm>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/inputs.h"

namespace pullback::cli {
namespace {

constexpr int64_t kSizeOfUnboundDims = 32;

using Row = std::vector<std::string>;

void PrintTable(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      std::cout << absl::StrFormat("%-*s  ", widths[i], row[i]);
    std::cout << row.back() << '\n';
  }
}

std::string CountsText(const std::map<std::string, int64_t>& counts) {
  return absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.first, entry.second == 1 ? "" : absl::StrCat(" x", entry.second));
  });
}

void PrintSummary(const Graph& graph) {
  std::vector<Row> rows = {{"kind", "name", "dtype", "shape"}};
  for (const auto& [kind, values] :
       {std::pair("input", graph.inputs()), std::pair("parameter", graph.parameters()),
        std::pair("variable", graph.variables()), std::pair("output", graph.outputs())}) {
    for (const auto& [name, value] : values)
      rows.push_back({kind, name, std::string(DTypeName(value.dtype())), ToString(value.shape())});
  }
  PrintTable(rows);
  Dim trainable = 0;
  for (const NamedValue& parameter : graph.parameters())
    trainable = trainable + ElementCount(parameter.value.shape());
  std::cout << "\ntrainable values: " << trainable.size()
            << "\nnodes: " << CountsText(graph.CountOps()) << '\n';
}

void PrintPlan(const Graph& graph, const std::vector<std::string>& dims) {
  DimBindings bindings;
  const DimBindings known = BindOthers(graph, {}, 0);
  for (const std::string& assignment : dims) {
    const auto [name, size] = SplitAssignment(assignment);
    if (!known.contains(name)) throw Failure("the graph has no dimension \"" + name + "\"");
    if (!absl::SimpleAtoi(size, &bindings[name])) throw Failure("\"" + size + "\" is not a size");
  }
  bindings = BindOthers(graph, bindings, kSizeOfUnboundDims);
  const PlanSummary plan = OrFail(OrFail(CompileOutputs(graph)).Summarize(bindings));
  std::cout << "\nplan" << (bindings.empty() ? "" : " for ")
            << absl::StrJoin(bindings, ", ", absl::PairFormatter("=")) << ": " << plan.arena_bytes
            << " bytes of arena, " << plan.scratch_bytes << " bytes of scratch per thread\n";
  std::vector<Row> rows = {{"stage", "rows", "tile", "tasks", "primitives"}};
  for (const GroupSummary& group : plan.groups) {
    std::map<std::string, int64_t> counts;
    for (const std::string& op : group.ops) ++counts[op];
    rows.push_back({absl::StrCat(group.stage), absl::StrCat(group.rows),
                    absl::StrCat(group.tile_rows), absl::StrCat(group.tasks), CountsText(counts)});
  }
  PrintTable(rows);
}

}  // namespace

void Inspect(const InspectArguments& arguments) {
  const Graph graph = OrFail(Load(arguments.graph));
  PrintSummary(graph);
  if (arguments.plan) PrintPlan(graph, arguments.dims);
}

}  // namespace pullback::cli
