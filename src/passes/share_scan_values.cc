#include "passes/share_scan_values.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "graph/apply.h"
#include "graph/control_flow.h"
#include "graph/function.h"
#include "ops/array/update_rows.h"
#include "passes/emitter.h"
#include "passes/hoist_from_scans.h"

namespace pullback::internal {
namespace {

// A value of the reading body that the writing body computes too, at the same position.
struct Twin {
  ValueId id;
  bool varies = false;  // From step to step.
  bool costly = false;
  bool lent = false;          // To the writing body, which had no use for it.
  int64_t stacked_bytes = 0;  // Of one step of the largest stacked result that it is computed from.
};
using Twins = std::vector<std::optional<Twin>>;  // By node of the reading body.

bool IsCostly(Primitive p) { return p == Primitive::kBatchMatMul || TraitsOf(p).costly; }

Twins MatchArguments(const Node& reader, const Node& writer, int writer_index) {
  const ScanForm reads(reader.attributes);
  const ScanForm writes(writer.attributes);
  Twins twins(reader.operands.size());
  for (size_t i = reads.carries; i < twins.size(); ++i) {
    const ValueId operand = reader.operands[i];
    const bool is_sequence = i < reads.carries + reads.sequences;
    const auto sequences_end = writer.operands.begin() + writes.carries + writes.sequences;
    const auto alike = is_sequence
                           ? std::span(writer.operands.begin() + writes.carries, sequences_end)
                           : std::span(sequences_end, writer.operands.end());
    if (is_sequence && operand.node == writer_index &&
        std::cmp_greater_equal(operand.result, writes.carries)) {
      twins[i] = {.id = writes.body->results[operand.result],
                  .varies = true,
                  .stacked_bytes = reads.body->nodes[i].types[0].Bytes().size()};
    } else if (const auto same = std::ranges::find(alike, operand); same != alike.end()) {
      twins[i] = {{static_cast<int>(&*same - writer.operands.data())}, is_sequence};
    }
  }
  return twins;
}

void MatchNodes(const Function& reader, Function& writer, Twins& twins) {
  absl::flat_hash_map<std::pair<const OpDef*, ValueIds>, std::vector<int>> candidates;
  for (int index = writer.argument_count; index < std::ssize(writer.nodes); ++index) {
    candidates[{writer.nodes[index].op, writer.nodes[index].operands}].push_back(index);
  }
  for (const Node& node : std::span(reader.nodes).subspan(reader.argument_count)) {
    Twin twin = {.varies = node.op->primitive == Primitive::kRandomKey};
    ValueIds operands;
    for (const ValueId id : node.operands) {
      if (!twins[id.node]) break;
      operands.push_back(twins[id.node]->id);
      twin.varies |= twins[id.node]->varies;
      twin.costly |= twins[id.node]->costly;
      twin.stacked_bytes = std::max(twin.stacked_bytes, twins[id.node]->stacked_bytes);
    }
    twin.costly |= twin.varies && IsCostly(node.op->primitive);
    twins.emplace_back();
    if (operands.size() != node.operands.size() || node.types.size() != 1) continue;
    for (const int index : candidates[{node.op, operands}]) {
      twin.id = {index};
      if (SameAttributes(*node.op, node.attributes, writer.nodes[index].attributes)) {
        twins.back() = twin;
      }
    }
    if (twins.back() || IsControlFlow(node.op->primitive) || node.op->Has(Trait::kPrints)) continue;
    twins.back() = {.id = {static_cast<int>(writer.nodes.size())},
                    .lent = true,
                    .stacked_bytes = twin.stacked_bytes};
    writer.nodes.emplace_back(node).operands = operands;
  }
}

// Those of the chosen twins that the rest of the body needs.
std::set<int> Frontier(const Function& body, const Twins& twins, bool (*is_chosen)(const Twin&)) {
  std::set<int> frontier;
  const auto note = [&](std::span<const ValueId> ids) {
    for (const ValueId id : ids) {
      if (twins[id.node] && !twins[id.node]->lent && is_chosen(*twins[id.node])) {
        frontier.insert(id.node);
      }
    }
  };
  for (size_t index = 0; index < body.nodes.size(); ++index) {
    if (!twins[index] || twins[index]->lent) note(body.nodes[index].operands);
  }
  note(body.results);
  return frontier;
}

int64_t BytesOf(const Function& body, const std::set<int>& nodes) {
  Dim bytes = 0;
  for (const int index : nodes) bytes = bytes + body.nodes[index].types[0].Bytes();
  return bytes.size();
}

// All that is computed from the stacked results, if that takes no more room than they do.
std::set<int> NoLargerThanStacked(const Function& body, const Twins& twins) {
  std::set<int> needed =
      Frontier(body, twins, [](const Twin& twin) { return twin.stacked_bytes > 0; });
  const std::vector<int> uses = CountUses(body);
  int64_t stacked_bytes = 0;
  for (int index = 0; index < body.argument_count; ++index) {
    if (twins[index] && uses[index] > 0) stacked_bytes += twins[index]->stacked_bytes;
  }
  if (BytesOf(body, needed) > stacked_bytes) return {};
  needed.erase(needed.begin(), needed.lower_bound(body.argument_count));
  return needed;
}

// The twins that read a few rows of a table, if stacking those costs much less than stacking it.
std::set<int> RowsRead(const Function& body, const Twins& twins) {
  constexpr int64_t kLeastTableOverRows = 4;
  std::set<int> reads;
  int64_t row_bytes = 0;
  int64_t table_bytes = 0;
  for (int index = body.argument_count; index < std::ssize(twins); ++index) {
    const Node& node = body.nodes[index];
    const bool gathers = node.op->primitive == Primitive::kGatherRows;
    if (!twins[index] || (!gathers && node.op->primitive != Primitive::kNarrow)) continue;
    const Type& table = body.TypeOf(node.operands[0]);
    const int64_t axis = gathers ? 1 : NormalizeAxis(node.attributes.Int("axis"), table.shape);
    if (twins[node.operands[0].node]->stacked_bytes < table.Bytes().size() ||
        !AreFewRows(node.types[0].shape[axis], table.shape, axis,
                    gathers ? kLargestRewritten : kLargestRewrittenAtFixedRows)) {
      continue;
    }
    reads.insert(index);
    row_bytes += node.types[0].Bytes().size();
    table_bytes = std::max(table_bytes, table.Bytes().size());
  }
  if (kLeastTableOverRows * row_bytes > table_bytes) reads.clear();
  return reads;
}

// The body with a new argument, from `position` on, in place of each of these nodes.
FunctionPtr WithArgumentsFor(const Function& body, const std::set<int>& replaced, int position,
                             const OpsPtr& ops) {
  const int added = static_cast<int>(replaced.size());
  auto changed = std::make_shared<Function>(body);
  changed->argument_count += added;
  absl::flat_hash_map<int, int> argument_of;
  std::vector<Node> arguments;
  for (const int index : replaced) {
    const Node& node = body.nodes[index];
    argument_of[index] = position + static_cast<int>(arguments.size());
    arguments.push_back({&ops->At("Argument"),
                         {},
                         {{"dtype", node.types[0].dtype}, {"shape", node.types[0].shape}},
                         node.types,
                         {},
                         node.origin});
  }
  const auto renumber = [&](std::span<ValueId> ids) {
    for (ValueId& id : ids) {
      id.node = replaced.contains(id.node) ? argument_of.at(id.node)
                                           : id.node + (id.node < position ? 0 : added);
    }
  };
  for (Node& node : changed->nodes) renumber(node.operands);
  renumber(changed->results);
  changed->nodes.insert(changed->nodes.begin() + position, arguments.begin(), arguments.end());
  RemoveDeadNodes(*changed);
  return changed;
}

void Share(Node& reader, Node& writer, int writer_index, const OpsPtr& ops) {
  const ScanForm reads(reader.attributes);
  auto written = std::make_shared<Function>(*ScanForm(writer.attributes).body);
  Twins twins = MatchArguments(reader, writer, writer_index);
  MatchNodes(*reads.body, *written, twins);
  std::set<int> frontier =
      Frontier(*reads.body, twins, [](const Twin& twin) { return twin.costly; });
  if (frontier.empty()) frontier = NoLargerThanStacked(*reads.body, twins);
  if (SaturatingMul(BytesOf(*reads.body, frontier), reads.length.size()) >
      kMostBytesStackedForSpeed) {
    frontier.clear();
  }
  frontier.merge(RowsRead(*reads.body, twins));
  if (frontier.empty()) return;

  const int first_new = static_cast<int>(reads.carries + reads.sequences);
  for (int position = first_new; const int index : frontier) {
    reader.operands.insert(reader.operands.begin() + position++,
                           {writer_index, static_cast<int>(writer.types.size())});
    written->results.push_back(twins[index]->id);
    Shape& stacked = writer.types.emplace_back(reads.body->nodes[index].types[0]).shape;
    stacked.insert(stacked.begin(), reads.length);
  }
  RemoveDeadNodes(*written);
  writer.attributes.Set("body", FunctionPtr(std::move(written)));
  reader.attributes.Set("body", WithArgumentsFor(*reads.body, frontier, first_new, ops));
  reader.attributes.Set("sequences", static_cast<int64_t>(reads.sequences + frontier.size()));
}

}  // namespace

void ShareScanValues(Function& function, const OpsPtr& ops) {
  for (Node& reader : function.nodes) {
    if (reader.op->primitive != Primitive::kScan) continue;
    const ScanForm scan(reader.attributes);
    for (const ValueId sequence :
         std::span(reader.operands).subspan(scan.carries, scan.sequences)) {
      Node& writer = function.nodes[sequence.node];
      if (writer.op->primitive != Primitive::kScan) continue;
      const ScanForm other(writer.attributes);
      if (other.length != scan.length || other.StepAt(1) != scan.StepAt(1)) continue;
      Share(reader, writer, sequence.node, ops);
      break;
    }
  }
}

}  // namespace pullback::internal
