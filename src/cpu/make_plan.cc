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

namespace pullback::internal {
namespace {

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

Plan MakePlan(const Source& source, const Target& target, const DimBindings& bindings,
              const Boundary& boundary) {
  return PlanPrimitives(Optimize(source, bindings), boundary, target);
}

}  // namespace pullback::internal
