#include "cpu/make_plan.h"

#include "cpu/lower/lower.h"
#include "cpu/schedule/assemble.h"
#include "cpu/schedule/assign_stages.h"
#include "cpu/schedule/choose_tiles.h"
#include "cpu/schedule/fuse.h"
#include "cpu/schedule/pack_state.h"
#include "cpu/schedule/plan_memory.h"
#include "cpu/schedule/separate_rows.h"
#include "cpu/schedule/update_in_place.h"
#include "graph/control_flow.h"
#include "graph/function.h"
#include "passes/hoist_from_scans.h"
#include "passes/share_scan_values.h"
#include "passes/simplify.h"

namespace pullback::internal {
namespace {

// Values are shared while the bodies still match, and work moves out from the innermost loop first.
Function OptimizeScans(Function function, const OpsPtr& ops) {
  ShareScanValues(function, ops);
  for (Node& node : function.nodes) {
    node.attributes = MapSubgraphs(std::move(node.attributes), [&](const Function& subgraph) {
      return OptimizeScans(subgraph, ops);
    });
  }
  return HoistFromScans(function, ops);
}

// `owner` is the node that has the function as a subgraph, if one does.
Plan PlanPrimitives(const Function& function, const Boundary& boundary, const Target& target,
                    const Node* owner = nullptr) {
  Loops loops = Lower(function, boundary, target);
  MarkPacking(loops);
  const Dependencies dependencies = FindDependencies(loops, target.fuse);
  AssignStages(loops, dependencies);
  PackFirst(loops);
  Fuse(loops, dependencies);
  if (target.fuse && owner != nullptr && owner->op->primitive == Primitive::kScan) {
    const ScanForm scan(owner->attributes);
    SeparateRows(loops, static_cast<int>(scan.carries), scan.length.size());
  }
  UpdateInPlace(loops);
  ChooseTiles(loops);
  PlanMemory(loops);
  return Assemble(function, loops, boundary, [&](const Node& node, const Function& subgraph) {
    return PlanPrimitives(subgraph, DenseBoundary(subgraph), target, &node);
  });
}

}  // namespace

Function Optimize(const Source& source, const DimBindings& bindings) {
  constexpr int64_t kPrimitivesPerNode = 10;
  Function function = Expand(source.function, bindings, source.ops,
                             SaturatingMul(source.limits.nodes, kPrimitivesPerNode));
  function = Simplify(std::move(function), source.training, source.ops);
  const auto is_scan = [](const Node& node) { return node.op->primitive == Primitive::kScan; };
  if (!source.target.fuse || !AnyNode(function, is_scan)) return function;
  return Simplify(OptimizeScans(std::move(function), source.ops), source.training, source.ops);
}

Plan MakePlan(const Source& source, const DimBindings& bindings, const Boundary& boundary) {
  return PlanPrimitives(Optimize(source, bindings), boundary, source.target);
}

}  // namespace pullback::internal
