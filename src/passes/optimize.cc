#include "passes/optimize.h"

#include "graph/function.h"
#include "passes/hoist_from_scans.h"
#include "passes/merge_loops.h"
#include "passes/share_scan_values.h"
#include "passes/simplify.h"

namespace pullback::internal {
namespace {

// Values are shared while the bodies still match, and work moves out from the innermost loop first.
Function OptimizeLoops(Function function, const OpsPtr& ops, Primitives primitives) {
  function = MergeLoops(std::move(function), ops);
  ShareScanValues(function, ops);
  for (Node& node : function.nodes) {
    node.attributes = MapSubgraphs(std::move(node.attributes), [&](const Function& subgraph) {
      return OptimizeLoops(subgraph, ops, primitives);
    });
  }
  return HoistFromScans(function, ops, primitives);
}

}  // namespace

Function Optimize(const Source& source, const DimBindings& bindings, KernelForms forms,
                  Primitives primitives) {
  constexpr int64_t kPrimitivesPerNode = 10;
  Function function = Expand(source.function, bindings, source.ops,
                             SaturatingMul(source.limits.nodes, kPrimitivesPerNode), primitives);
  function = ExpandKernels(std::move(function), forms, source.ops);
  function = Simplify(std::move(function), source.training, source.ops);
  const auto is_loop = [](const Node& node) { return node.attributes.Has("body"); };
  if (!source.fuse || !AnyNode(function, is_loop)) return function;
  return Simplify(OptimizeLoops(std::move(function), source.ops, primitives), source.training,
                  source.ops);
}

}  // namespace pullback::internal
