#include "codegen/c/row_loops.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "graph/function.h"
#include "ops/array/reduction.h"
#include "ops/array/view_map.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Primitive;
using Cuts = std::vector<std::optional<Cut>>;

constexpr int64_t kFewestRows = 32;
constexpr int64_t kLargestRow = 256;
// Fewer do as well in loops of their own, which compilers find easier to make vectors of.
constexpr int64_t kFewestOperations = 32;

Extents ShapeOf(const Node& node) { return ToExtents(node.types[0].shape); }

std::optional<Cut> Reshaped(const Cut& cut, const Extents& from, const Extents& to) {
  const int64_t stride = RowMajorStrides(from)[cut.axis] * cut.inner;
  for (int64_t axis = 0; const int64_t own : RowMajorStrides(to)) {
    if (stride % own == 0 && to[axis] % (stride / own * cut.count) == 0) {
      return Cut{cut.count, axis, stride / own};
    }
    ++axis;
  }
  return std::nullopt;
}

// The axis of a view's operand that becomes `axis`, whole and nothing else.
std::optional<int64_t> AxisBehind(const Node& view, const Extents& operand, int64_t axis) {
  const auto along = [](const Extents& shape, int64_t marked) {
    IndexMap map = {0, shape, Extents(shape.size(), 0)};
    map.strides[marked] = 1;
    return map;
  };
  const IndexMap wanted = along(ShapeOf(view), axis);
  for (int64_t given = 0; given < std::ssize(operand); ++given) {
    if (operand[given] != wanted.shape[axis]) continue;
    if (ApplyView(view, along(operand, given)).value().strides == wanted.strides) return given;
  }
  return std::nullopt;
}

int64_t AxisBeforeReduction(const Node& node, const Extents& operand, int64_t axis) {
  if (operand.size() == node.types[0].shape.size()) return axis;
  const Reduction reduction(ToShape(operand), node.attributes);
  for (int64_t given = 0; given <= axis; ++given) axis += reduction.reduces(given) ? 1 : 0;
  return axis;
}

// How to cut the operands so that each row of the result needs only their same row.
std::optional<Cuts> CutsBehind(const Function& function, const Node& node, Cut cut) {
  const Primitive primitive = node.op->primitive;
  const Extents shape = ShapeOf(node);
  const Extents first = ToExtents(function.TypeOf(node.operands[0]).shape);
  const auto at = [&](int64_t axis) { return std::optional(Cut{cut.count, axis, cut.inner}); };
  const auto only = [](std::optional<Cut> one) {
    return one ? std::optional(Cuts{one}) : std::nullopt;
  };
  if (IsElementwise(primitive)) {
    Cuts cuts;
    for (const ValueId id : node.operands) {
      const Shape& own = function.TypeOf(id).shape;
      const int64_t axis = cut.axis - std::ssize(shape) + std::ssize(own);
      cuts.push_back(axis < 0 || own[axis] == 1 ? std::nullopt : at(axis));
    }
    return cuts;
  }
  if (primitive == kReshape) return only(Reshaped(cut, shape, first));
  if (IsView(primitive)) {
    const std::optional<int64_t> axis = AxisBehind(node, first, cut.axis);
    return only(axis ? at(*axis) : std::nullopt);
  }
  if (IsReduction(primitive)) return Cuts{at(AxisBeforeReduction(node, first, cut.axis))};
  if (primitive == kBatchMatMul) {
    const int64_t from_the_end = std::ssize(shape) - cut.axis;
    return Cuts{from_the_end == 1 ? std::nullopt : at(cut.axis),
                from_the_end == 2 ? std::nullopt : at(cut.axis)};
  }
  if (primitive == kConcat &&
      NormalizeAxis(node.attributes.Int("axis"), node.types[0].shape) != cut.axis) {
    return Cuts(node.operands.size(), cut);
  }
  return std::nullopt;
}

// Nodes of one depth and one count of rows cannot have another node between them.
struct Member {
  std::optional<Cut> cut;
  Cuts operands;
  int depth = 0;
};

// Those that go on with an operand's rows, and then the longest axis.
std::vector<Cut> CutsToTry(const Function& function, const Node& node,
                           const std::vector<Member>& members) {
  const Extents shape = ShapeOf(node);
  std::vector<Cut> cuts;
  for (const ValueId id : node.operands) {
    const std::optional<Cut>& cut = members[id.node].cut;
    if (!cut) continue;
    const Extents given = ToExtents(function.TypeOf(id).shape);
    if (node.op->primitive == kReshape) {
      if (const auto reshaped = Reshaped(*cut, given, shape)) cuts.push_back(*reshaped);
      continue;
    }
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == given[cut->axis]) cuts.push_back({cut->count, axis, cut->inner});
    }
    break;
  }
  const auto longest = std::ranges::max_element(shape);
  if (!IsView(node.op->primitive) && longest != shape.end() && *longest >= kFewestRows) {
    cuts.push_back({*longest, longest - shape.begin()});
  }
  return cuts;
}

Member AsMember(const Function& function, const Node& node, const std::vector<Member>& members) {
  const auto with = [&](std::optional<Cut> cut, Cuts operands) {
    Member member = {cut, std::move(operands)};
    for (size_t i = 0; const ValueId id : node.operands) {
      const Member& given = members[id.node];
      const bool waits = given.cut && given.cut != member.operands[i];
      member.depth = std::max(member.depth, given.depth + (waits ? 1 : 0));
      ++i;
    }
    return member;
  };
  const auto is_empty = [&](ValueId id) { return function.TypeOf(id).Bytes() == 0; };
  Member best = with(std::nullopt, Cuts(node.operands.size()));
  if (node.operands.empty() || IsControlFlow(node.op->primitive) || node.types[0].Bytes() == 0 ||
      std::ranges::any_of(node.operands, is_empty)) {
    return best;
  }
  for (const Cut& cut : CutsToTry(function, node, members)) {
    std::optional<Cuts> operands = CutsBehind(function, node, cut);
    if (!operands || ElementCount(ShapeOf(node)) > kLargestRow * cut.count) continue;
    Member tried = with(cut, *std::move(operands));
    if (!best.cut || tried.depth < best.depth) best = std::move(tried);
  }
  return best;
}

Type RowType(const Type& type, const std::optional<Cut>& cut) {
  return cut ? Type{type.dtype, ToShape(cut->RowOf(ToExtents(type.shape)))} : type;
}

// The nodes keep their attributes, since lowering takes every size from the types.
RowLoop MakeLoop(const Function& function, const std::vector<int>& nodes,
                 const std::vector<Member>& members, std::vector<int>& outer_uses) {
  static const OpDef kArgumentOp = {.name = "Argument", .primitive = kArgument};
  RowLoop loop = {members[nodes[0]].cut->count};
  Function& body = loop.body;
  const auto key_of = [](ValueId id, const std::optional<Cut>& cut) {
    return std::tuple(id, cut ? cut->axis : -1, cut ? cut->inner : 0);
  };
  absl::flat_hash_map<std::tuple<ValueId, int64_t, int64_t>, ValueId> inner;
  for (const int index : nodes) {
    for (size_t i = 0; const ValueId id : function.nodes[index].operands) {
      const std::optional<Cut>& cut = members[index].operands[i++];
      if (std::ranges::binary_search(nodes, id.node)) {
        --outer_uses[id.node];
      } else if (inner.emplace(key_of(id, cut), ValueId{body.argument_count}).second) {
        ++body.argument_count;
        body.nodes.push_back({.op = &kArgumentOp, .types = {RowType(function.TypeOf(id), cut)}});
        loop.operands.push_back({id, cut});
      }
    }
  }
  for (const int index : nodes) {
    const Member& member = members[index];
    const ValueId own = {static_cast<int>(body.nodes.size())};
    Node& node = body.nodes.emplace_back(function.nodes[index]);
    node.types[0] = RowType(node.types[0], member.cut);
    for (size_t i = 0; ValueId & id : node.operands) {
      id = inner.at(key_of(id, member.operands[i++]));
    }
    inner[key_of({index}, member.cut)] = own;
    if (outer_uses[index] == 0) continue;
    body.results.push_back(own);
    loop.results.push_back({{index}, member.cut});
  }
  return loop;
}

}  // namespace

Extents Cut::RowOf(Extents shape) const {
  shape[axis] /= count;
  return shape;
}

Extents Cut::Split(Extents shape) const {
  shape[axis] /= count * inner;
  shape.insert(shape.begin() + axis + 1, {count, inner});
  return shape;
}

std::vector<Part> EachNode(const Function& function) {
  std::vector<Part> parts;
  for (int index = function.argument_count; index < std::ssize(function.nodes); ++index) {
    parts.push_back({{index}});
  }
  return parts;
}

std::vector<Part> WithRowLoops(const Function& function) {
  std::vector<Member> members(function.argument_count);
  std::map<std::pair<int, int64_t>, std::vector<int>> groups;  // By depth and count.
  for (const Node& node : std::span(function.nodes).subspan(members.size())) {
    const Member& member = members.emplace_back(AsMember(function, node, members));
    groups[{member.depth, member.cut ? member.cut->count : 0}].push_back(
        static_cast<int>(members.size()) - 1);
  }
  std::vector<int> outer_uses = CountUses(function);
  const auto computes = [&](int index) { return !IsView(function.nodes[index].op->primitive); };
  std::vector<Part> parts;
  for (const auto& [key, nodes] : groups) {
    if (key.second > 0 && std::ranges::count_if(nodes, computes) >= kFewestOperations) {
      parts.push_back({nodes, MakeLoop(function, nodes, members, outer_uses)});
    } else {
      for (const int index : nodes) parts.push_back({{index}});
    }
  }
  // The function's own order keeps fewer arrays alive.
  const auto is_loop = [](const Part& part) { return part.loop.has_value(); };
  return std::ranges::any_of(parts, is_loop) ? std::move(parts) : EachNode(function);
}

}  // namespace pullback::internal::codegen::c99
