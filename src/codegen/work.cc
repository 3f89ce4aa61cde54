#include "codegen/work.h"

#include <algorithm>

#include "base/visit_dtype.h"
#include "graph/function.h"
#include "ops/array/update_rows.h"
#include "passes/overwrites.h"

namespace pullback::internal::codegen {
namespace {

using enum Primitive;
using Work = std::optional<int64_t>;

bool IsPlain(const Type& type) { return IsArithmetic(type.dtype) && SizeOf(type) > 0; }

// Whether the value is small, or else lies in memory in row-major order.
bool IsSmallOrDense(const Function& function, ValueId id) {
  while (function.nodes[id.node].op->primitive == kReshape) {
    id = function.nodes[id.node].operands[0];
  }
  return IsSmall(function.TypeOf(id)) || !IsView(function.nodes[id.node].op->primitive);
}

// Within a subgraph no copy is made of a large view, and room is reserved for what a Scan stacks.
bool FitsInSubgraph(const Function& subgraph, const Node& node) {
  constexpr int64_t kMostStackedBytes = 1 << 20;
  const Primitive primitive = node.op->primitive;
  if (node.op->Has(Trait::kUpdatesRows)) return IsSmallOrDense(subgraph, node.operands[0]);
  if (primitive != kReshape && !IsControlFlow(primitive)) return true;
  const auto is_short_row = [&](size_t i) {
    if (primitive != kScan) return false;
    const ScanForm scan(node.attributes);
    return i >= scan.carries && i < scan.carries + scan.sequences &&
           IsSmall(scan.body->nodes[i].types[0]);
  };
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (!IsSmallOrDense(subgraph, node.operands[i]) && !is_short_row(i)) return false;
  }
  const Overwrites tables = OverwritesOf(node);
  for (size_t i = 0; primitive != kReshape && i < node.types.size(); ++i) {
    if (node.types[i].Bytes().size() > kMostStackedBytes && !FindOverwrite(tables, i)) return false;
  }
  return true;
}

Work WorkOfSubgraph(const Function& subgraph, const Overwrites& tables) {
  int64_t total = 0;
  for (const Node& node : subgraph.nodes) {
    const Work work = WorkOf(subgraph, node);
    if (!work || !FitsInSubgraph(subgraph, node)) return std::nullopt;
    total += *work;
  }
  for (size_t i = 0; const ValueId id : subgraph.results) {
    if (FindOverwrite(tables, i++) != nullptr) continue;
    if (!IsSmall(subgraph.TypeOf(id))) return std::nullopt;
    total += SizeOf(subgraph.TypeOf(id));
  }
  // Up to this, each step would notice the calls and copies of a plan of its own.
  constexpr int64_t kShortStep = 20'000;
  return total <= kShortStep || IsWorthUnrolling(subgraph, total) ? Work(total) : std::nullopt;
}

Work WorkOfControlFlow(const Node& node) {
  int64_t total = 0;
  for (const auto& [name, attribute] : node.attributes) {
    if (KindOf(attribute) != AttributeKind::kGraph) continue;
    const Function& subgraph = *std::get<FunctionPtr>(attribute);
    const Work work = WorkOfSubgraph(subgraph, OverwritesWithin(node, subgraph));
    if (!work) return std::nullopt;
    total += *work;
  }
  if (node.op->primitive != kScan) return total;
  const int64_t length = ScanForm(node.attributes).length.size();
  return length == 0 ? std::nullopt : Work(HasFewSteps(node) ? total * length : total);
}

}  // namespace

Work WorkOf(const Function& function, const Node& node) {
  constexpr int64_t kMostProducts = 4 * kMostUnrolledElements;
  constexpr int64_t kWorkOfADynamicIndex = 8;
  const Primitive primitive = node.op->primitive;
  const auto type_of = [&](size_t operand) -> const Type& {
    return function.TypeOf(node.operands[operand]);
  };
  const bool updates = node.op->Has(Trait::kUpdatesRows);
  const bool is_opaque = primitive == kHostKernel && !updates && !IsUnwritten(*node.op);
  if (is_opaque || !std::ranges::all_of(node.types, IsPlain) ||
      !std::ranges::all_of(node.operands,
                           [&](ValueId id) { return IsPlain(function.TypeOf(id)); })) {
    return std::nullopt;
  }
  if (IsLeaf(primitive) || IsView(primitive) || IsUnwritten(*node.op)) return 0;
  if (IsControlFlow(primitive)) return WorkOfControlFlow(node);
  int64_t work = updates ? 0 : SizeOf(node.types[0]);
  for (size_t i = primitive == kGatherRows || updates ? 1 : 0; i < node.operands.size(); ++i) {
    work = std::max(work, SizeOf(type_of(i)));
  }
  if (work > kMostUnrolledElements) return std::nullopt;
  if (primitive == kBatchMatMul) work = SizeOf(node.types[0]) * type_of(0).shape.back().size();
  if (primitive == kUniformDraws) work *= 64;
  if ((primitive == kGatherRows || primitive == kScatterAddRows) &&
      function.nodes[node.operands[1].node].op->primitive != kConstant) {
    work += kWorkOfADynamicIndex * SizeOf(type_of(1));
  }
  if (updates) work += kWorkOfADynamicIndex * SizeOf(type_of(2));
  return work <= kMostProducts ? Work(work) : std::nullopt;
}

bool HasLongAxis(const Node& node) {
  constexpr int64_t kLong = 32;
  return !IsControlFlow(node.op->primitive) && !node.op->Has(Trait::kUpdatesRows) &&
         SizeOf(node.types[0]) > 4 * kLong &&
         std::ranges::any_of(node.types[0].shape,
                             [](const Dim& dim) { return dim.size() >= kLong; });
}

bool IsWorthUnrolling(const Function& function, int64_t work) {
  int64_t nodes = 0;
  AnyNode(function, [&](const Node&) {
    ++nodes;
    return false;
  });
  // A loop over more elements than this hardly notices its call.
  constexpr int64_t kMostPerNode = 160;
  // So many that long programs of scalars always pass.
  const int64_t most = (1 << 18) + 8 * nodes;
  return work <= std::min(kMostPerNode * nodes, most);
}

bool HasFewSteps(const Node& node) {
  constexpr int64_t kMostElements = 4096;
  constexpr int64_t kMostSteps = 16;
  const ScanForm scan(node.attributes);
  if (scan.length.size() > kMostSteps || !std::ranges::all_of(node.types, IsSmall)) return false;
  if (!OverwritesOf(node).empty()) return false;
  int64_t elements = 0;
  for (const Node& step : scan.body->nodes) {
    if (IsControlFlow(step.op->primitive)) return false;
    if (!IsLeaf(step.op->primitive) && !IsView(step.op->primitive)) {
      elements += SizeOf(step.types[0]);
    }
  }
  return elements * scan.length.size() <= kMostElements;
}

}  // namespace pullback::internal::codegen
