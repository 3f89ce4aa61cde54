// A node's depth is the most large operations on any path to it. Small nodes of one depth cannot
// have a large one between them, so they make one part.
#include "codegen/outline_small.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "codegen/work.h"
#include "graph/function.h"
#include "graph/node_order.h"
#include "ops/array/update_rows.h"
#include "passes/overwrites.h"
#include "passes/reorder_nodes.h"

namespace pullback::internal::codegen {
namespace {

using enum Primitive;

constexpr int kNoPart = -1;

const OpDef& OutlinedOp() {
  static const OpDef kOp = {.name = "Unrolled", .attributes = {{"body", AttributeKind::kGraph}}};
  return kOp;
}

bool IsSource(const Node& node) { return IsLeaf(node.op->primitive) || IsUnwritten(*node.op); }

std::vector<bool> FindSmall(const Function& function) {
  // Beside large arrays, those above this do better in their neighbours' loops.
  constexpr int64_t kMostWorkBesideLarge = 16;
  std::vector<std::optional<int64_t>> works;
  int64_t total = 0;
  bool has_large = false;
  for (const Node& node : function.nodes) {
    const Primitive primitive = node.op->primitive;
    total += works.emplace_back(WorkOf(function, node)).value_or(0) * (HasLongAxis(node) ? 3 : 1);
    has_large |= !works.back() && primitive != kHostKernel && !IsControlFlow(primitive);
  }
  const bool takes_all = !has_large && IsWorthUnrolling(function, total);

  std::vector<bool> small(works.size());
  for (size_t index = 0; index < small.size(); ++index) {
    const Node& node = function.nodes[index];
    const Primitive primitive = node.op->primitive;
    // Outside a loop, a large table is left to the plan, which sees all its readers.
    const bool is_large_table = primitive == kHostKernel && !IsSmall(node.types[0]);
    if (!works[index] || IsSource(node) || is_large_table) continue;
    if (IsView(primitive)) {
      small[index] = small[node.operands[0].node] && IsSmall(function.TypeOf(node.operands[0])) &&
                     IsSmall(node.types[0]) &&
                     (takes_all || SizeOf(node.types[0]) <= kMostWorkBesideLarge);
    } else {
      small[index] = takes_all || IsControlFlow(primitive) || *works[index] <= kMostWorkBesideLarge;
    }
  }
  return small;
}

// For each node, a number that those of one part share.
std::vector<int> FindParts(const Function& function) {
  constexpr int kFewestOperations = 2;
  std::vector<bool> small = FindSmall(function);
  std::vector<int> depths(small.size());
  std::map<int, int> operations;
  for (size_t index = 0; index < small.size(); ++index) {
    const Node& node = function.nodes[index];
    const Primitive primitive = node.op->primitive;
    for (const ValueId id : node.operands) depths[index] = std::max(depths[index], depths[id.node]);
    const bool is_free = IsSource(node) || (IsView(primitive) && !small[node.operands[0].node]);
    if (!small[index] && !is_free) ++depths[index];
    if (small[index] && !IsView(primitive)) {
      operations[depths[index]] += IsControlFlow(primitive) ? kFewestOperations : 1;
    }
  }
  std::vector<int> parts(small.size(), kNoPart);
  for (size_t index = 0; index < small.size(); ++index) {
    if (small[index] && operations[depths[index]] >= kFewestOperations) {
      parts[index] = depths[index];
    }
  }
  return parts;
}

// The nodes of one part as a function, and the outer values that are its arguments.
struct Part {
  std::vector<int> members;
  Function body;
  ValueIds operands;
  absl::flat_hash_map<ValueId, ValueId> inner;  // By outer value.
  absl::flat_hash_map<ValueId, int> results;    // Likewise.

  int ResultFor(ValueId outer) {
    const auto [entry, is_new] = results.try_emplace(outer, body.results.size());
    if (is_new) body.results.push_back(inner.at(outer));
    return entry->second;
  }
};

// Inside, a constant can be folded, and a view costs nothing.
bool IsCopiedIn(const Function& function, const Node& node) {
  const Primitive primitive = node.op->primitive;
  return primitive == kConstant || primitive == kRandomKey || IsUnwritten(*node.op) ||
         (IsView(primitive) && IsSmall(node.types[0]) &&
          IsSmall(function.TypeOf(node.operands[0])));
}

void BuildBody(const Function& function, const std::vector<int>& part_of, const OpDef& argument,
               Part& part) {
  std::vector<int> inside = part.members;
  for (size_t i = 0; i < inside.size(); ++i) {
    for (const ValueId id : function.nodes[inside[i]].operands) {
      if (part_of[id.node] == part_of[inside[0]] || !part.inner.try_emplace(id).second) continue;
      if (IsCopiedIn(function, function.nodes[id.node])) {
        inside.push_back(id.node);
      } else {
        part.inner[id] = {part.body.argument_count++};
        part.body.nodes.push_back({.op = &argument,
                                   .types = {function.TypeOf(id)},
                                   .origin = function.nodes[id.node].origin});
        part.operands.push_back(id);
      }
    }
  }
  std::ranges::sort(inside);
  part.body.nodes.reserve(part.body.nodes.size() + inside.size());
  absl::flat_hash_set<ValueId> overwritten;
  for (const int index : inside) {
    const Node& node = function.nodes[index];
    for (const Overwrite& overwrite : OverwritesOf(node)) {
      overwritten.insert(node.operands[overwrite.operand]);
    }
  }
  for (const int index : inside) {
    Node& node = part.body.nodes.emplace_back(function.nodes[index]);
    for (ValueId& id : node.operands) id = part.inner.at(id);
    for (int result = 0; result < std::ssize(node.types); ++result) {
      part.inner[{index, result}] = {static_cast<int>(part.body.nodes.size()) - 1, result};
      // The plan gives room to what a Scan stacks, and to the last version of a table, unless a
      // thread's scratch can spare it.
      constexpr int64_t kMostOwnBytes = 1 << 17;
      if (IsControlFlow(node.op->primitive) && node.types[result].Bytes().size() > kMostOwnBytes &&
          !overwritten.contains({index, result})) {
        part.ResultFor({index, result});
      }
    }
  }
}

void SortNodes(Function& function) {
  std::vector<std::vector<int>> operands;
  for (const Node& node : function.nodes) {
    std::vector<int>& own = operands.emplace_back();
    for (const ValueId id : node.operands) own.push_back(id.node);
  }
  ReorderNodes(function,
               SortTopologically(operands, [](const auto&) { Fail("parts need each other"); }));
}

}  // namespace

// A part takes the place of its last member.
Function OutlineSmall(Function function, const OpRegistry& ops) {
  const std::vector<int> part_of = FindParts(function);
  std::map<int, Part> parts;
  for (int index = 0; index < std::ssize(part_of); ++index) {
    if (part_of[index] != kNoPart) parts[part_of[index]].members.push_back(index);
  }
  if (parts.empty()) return function;
  for (auto& [number, part] : parts) BuildBody(function, part_of, ops.At("Argument"), part);
  for (auto& [number, part] : parts) {
    for (const int member : part.members) function.nodes[member].operands.clear();
    function.nodes[part.members.back()].operands = part.operands;
  }
  const auto redirect = [&](std::span<ValueId> ids) {
    for (ValueId& id : ids) {
      if (part_of[id.node] == kNoPart) continue;
      Part& part = parts.at(part_of[id.node]);
      id = {part.members.back(), part.ResultFor(id)};
    }
  };
  for (Node& node : function.nodes) redirect(node.operands);
  redirect(function.results);
  for (auto& [number, part] : parts) {
    Node& node = function.nodes[part.members.back()];
    node.op = &OutlinedOp();
    node.types.clear();
    for (const ValueId id : part.body.results) node.types.push_back(part.body.TypeOf(id));
    node.attributes = {{"body", FunctionPtr(std::make_shared<Function>(std::move(part.body)))}};
  }
  SortNodes(function);
  RemoveDeadNodes(function);
  return function;
}

const Function* OutlinedBody(const Node& node) {
  return node.op == &OutlinedOp() ? node.attributes.Get<FunctionPtr>("body").get() : nullptr;
}

}  // namespace pullback::internal::codegen
