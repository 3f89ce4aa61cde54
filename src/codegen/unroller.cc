#include "codegen/unroller.h"

#include <algorithm>

#include "base/round_up.h"
#include "base/strided.h"
#include "codegen/arithmetic.h"
#include "codegen/functions.h"
#include "codegen/lanes.h"
#include "codegen/memory.h"
#include "codegen/rounds.h"
#include "codegen/work.h"
#include "graph/failure.h"
#include "ops/array/reduction.h"
#include "ops/array/update_rows.h"
#include "ops/array/view_map.h"
#include "passes/overwrites.h"

namespace pullback::internal::codegen {
namespace {

using enum Primitive;

Extents ShapeOf(const Node& node) { return ToExtents(node.types[0].shape); }

Exprs Pick(const Exprs& elements, const IndexMap& map) {
  if (IsDense(map.shape, map.strides)) {
    return {elements.begin() + map.offset, elements.begin() + map.offset + ElementCount(map.shape)};
  }
  Exprs picked;
  picked.reserve(ElementCount(map.shape));
  for (const int64_t offset : OffsetsOf(map)) picked.push_back(elements[offset]);
  return picked;
}

Spread::Operand Spreading(const Array& x, const IndexMap& map) {
  return {Pick(x.elements, map),
          static_cast<double>(x.elements.size()) / static_cast<double>(ElementCount(map.shape))};
}

Exprs Concatenated(const Node& node, std::span<const Array* const> parts) {
  const int64_t axis = NormalizeAxis(node.attributes.Int("axis"), node.types[0].shape);
  IndexMap place = IndexMap::Dense(ShapeOf(node));
  Exprs joined(ElementCount(place.shape));
  for (const Array* part : parts) {
    place.shape = part->shape;
    for (size_t i = 0; const int64_t offset : OffsetsOf(place)) {
      joined[offset] = part->elements[i++];
    }
    place.offset += place.shape[axis] * place.strides[axis];
  }
  return joined;
}

Exprs CheckedIndices(const Node& node, const Array& indices, const Extents& indexed) {
  const std::string failure = FailureOf(node, std::array{Type{kInt64, ToShape(indexed)}});
  Exprs checked;
  for (const Expr index : indices.elements) {
    checked.push_back(CheckedIndex(index, indexed[1], failure));
  }
  return checked;
}

using NodeArrays = std::vector<absl::InlinedVector<Array, 1>>;

void CallTogether(const Function& function, std::span<const int> nodes, NodeArrays& values) {
  std::vector<ShortCall> calls;
  for (const int index : nodes) {
    const Node& node = function.nodes[index];
    const size_t first = calls.size();
    calls.resize(first + SizeOf(node.types[0]), {node.op->primitive});
    for (Expr ShortCall::* operand = &ShortCall::a; const ValueId id : node.operands) {
      const Array& x = values[id.node][id.result];
      const IndexMap map = BroadcastMap(IndexMap::Dense(x.shape), ShapeOf(node));
      for (size_t i = first; const Expr element : Pick(x.elements, map)) {
        calls[i++].*operand = element;
      }
      operand = &ShortCall::b;
    }
  }
  const Exprs results = ComputeTogether(calls);
  for (auto next = results.begin(); const int index : nodes) {
    const Node& node = function.nodes[index];
    const auto first = std::exchange(next, next + SizeOf(node.types[0]));
    values[index] = {{node.types[0].dtype, ShapeOf(node), {first, next}}};
  }
}

int64_t ValueOf(Expr constant) { return static_cast<int64_t>(constant.builder->BitsOf(constant)); }

}  // namespace

void Unroller::Write(const Function& function) {
  builder_.SetSource(function.nodes.back().origin, "Copy");
  std::vector<std::optional<Place>> free(around_.results.begin(), around_.results.end());
  Arrays arguments;
  for (size_t i = 0; const Place& place : around_.arguments) {
    const Type& type = function.nodes[i++].types[0];
    const auto shared = std::ranges::find(free, place);
    arguments.push_back(shared == free.end() ? At(place, type) : TableAt(place, type));
    if (shared != free.end()) shared->reset();
  }
  const Arrays results = Run(function, std::move(arguments), Load(around_.key, kInt64), free);
  // An argument is overwritten last, since another result may still lie there.
  for (const bool is_free : {true, false}) {
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = function.results[i];
      if (free[i].has_value() != is_free || (IsStacked(function, id) && results[i].place)) continue;
      builder_.SetSource(function.nodes[id.node].origin, "Copy");
      Put(results[i], around_.results[i]);
    }
  }
}

Arrays Unroller::Run(const Function& function, Arrays arguments, Expr key, Places results) {
  NodeArrays values(function.nodes.size());
  for (size_t i = 0; i < arguments.size(); ++i) values[i] = {std::move(arguments[i])};
  const std::vector<Round> rounds = RoundsOf(function);
  const DestinationFinder destinations(function, rounds, results);
  for (const Round& round : rounds) {
    for (const int index : round.others) {
      const Node& node = function.nodes[index];
      const Primitive primitive = node.op->primitive;
      builder_.SetSource(node.origin, node.op->name);
      absl::InlinedVector<const Array*, 3> operands;
      for (const ValueId id : node.operands) operands.push_back(&values[id.node][id.result]);
      if (primitive == kConstant) {
        values[index] = {Constant(node.attributes.Get<TensorPtr>("value"))};
      } else if (IsView(primitive)) {
        values[index] = {View(node, *operands[0])};
        values[index][0].is_own = operands[0]->is_own && KeepsOrder(function, node);
      } else if (IsUnwritten(*node.op)) {
        values[index] = {TableAt(RoomFor(node.types[0], destinations.Of(index)[0]), node.types[0])};
      } else if (node.op->Has(Trait::kUpdatesRows)) {
        values[index] = {UpdateRows(node, operands, destinations.Of(index)[0])};
      } else if (!IsControlFlow(primitive)) {
        values[index] = {{node.types[0].dtype, ShapeOf(node),
                          primitive == kRandomKey ? Exprs{key} : Elements(node, operands)}};
      } else {
        const Arrays made = ControlFlow(node, operands, key, destinations.Of(index));
        values[index].assign(made.begin(), made.end());
      }
    }
    for (const std::vector<int>& nodes : round.calls) {
      const Node& first = function.nodes[nodes[0]];
      builder_.SetSource(first.origin, first.op->name);
      CallTogether(function, nodes, values);
    }
  }
  Arrays made;
  for (const ValueId id : function.results) made.push_back(values[id.node][id.result]);
  return made;
}

// Loads that nothing uses cost nothing.
Array Unroller::At(const Place& place, DType dtype, const Extents& shape, const Extents& strides,
                   bool changes) {
  const bool small = ElementCount(shape) <= kMostUnrolledElements;
  return {dtype, shape,   small ? packer_.Load(place, dtype, shape, strides, changes) : Exprs(),
          place, strides, changes};
}

Array Unroller::At(const Place& place, const Type& type, bool changes) {
  const Extents shape = ToExtents(type.shape);
  return At(place, type.dtype, shape, RowMajorStrides(shape), changes);
}

Array Unroller::InMemory(const Array& array) {
  if (array.place) return array;
  const Place place = Reserve(std::ssize(array.elements) * SizeOf(array.dtype));
  packer_.Store(place, array.shape, array.elements);
  return {array.dtype, array.shape, array.elements, AfterStores(place),
          RowMajorStrides(array.shape)};
}

Place Unroller::Reserve(int64_t bytes) {
  return around_.locals.After(std::exchange(local_bytes_, local_bytes_ + RoundUp(bytes, 64)));
}

Array Unroller::Constant(const TensorPtr& tensor) {
  Array array = {tensor->dtype(), tensor->shape()};
  if (tensor->size() > 1) {
    array.place = around_.constant(tensor);
    array.strides = RowMajorStrides(array.shape);
  }
  for (int64_t i = 0; tensor->size() <= kMostUnrolledElements && i < tensor->size(); ++i) {
    array.elements.push_back(builder_.Element(*tensor, i));
  }
  return array;
}

Array Unroller::View(const Node& node, const Array& x) {
  if (!x.elements.empty() && IsSmall(node.types[0])) {
    Array view = {x.dtype, ShapeOf(node),
                  Pick(x.elements, ApplyView(node, IndexMap::Dense(x.shape)).value())};
    if (const auto map = x.place ? ApplyView(node, {0, x.shape, x.strides}) : std::nullopt) {
      view.place = x.place->After(map->offset * SizeOf(x.dtype));
      view.strides = map->strides;
      view.changes = x.changes;
    }
    return view;
  }
  const Array stored = InMemory(x);
  const IndexMap map = ApplyView(node, {0, x.shape, stored.strides}).value();
  return At(stored.place->After(map.offset * SizeOf(x.dtype)), x.dtype, map.shape, map.strides,
            stored.changes);
}

Exprs Unroller::Elements(const Node& node, Operands operands) {
  const Primitive primitive = node.op->primitive;
  if (IsElementwise(primitive)) return Elementwise(node, operands);
  if (IsReduction(primitive)) return Reduction(node, *operands[0]);
  switch (primitive) {
    case kConcat: return Concatenated(node, operands);
    case kBatchMatMul: return Product(node, *operands[0], *operands[1]);
    case kGatherRows: return Gather(node, *operands[0], *operands[1]);
    case kScatterAddRows: return ScatterAdd(node, *operands[0], *operands[1]);
    case kOverlapAdd: {
      IndexMap windows = OverlapMap(node);
      windows.shape = operands[0]->shape;
      return SumInto(node, operands[0]->elements, OffsetsOf(windows));
    }
    default: break;
  }
  Exprs made;
  const int64_t size = SizeOf(node.types[0]);
  for (int64_t i = 0; i < size; ++i) {
    if (primitive == kIota) {
      made.push_back(Convert(builder_.Bits(kInt64, i), node.types[0].dtype));
    } else {
      const int64_t each = size / std::ssize(operands[0]->elements);
      made.push_back(builder_.Lanewise({Op::kDraw, kFloat32}, operands[0]->elements[i / each],
                                       builder_.Bits(kInt64, i % each)));
    }
  }
  return made;
}

Exprs Unroller::Elementwise(const Node& node, Operands operands) {
  const Primitive primitive = node.op->primitive;
  absl::InlinedVector<Expr, 3> given;
  if (std::ranges::all_of(operands, [](const Array* x) { return x->elements.size() == 1; })) {
    for (const Array* x : operands) given.push_back(x->elements[0]);
    return {ComputeNode(node, given)};
  }
  Spread spread = {.shape = ShapeOf(node)};
  if (primitive == kDiv || primitive == kSqrt) spread.cost = 8;
  if (IsWrittenOut(primitive)) spread.cost = 25;
  for (const Array* x : operands) {
    spread.operands.push_back(Spreading(*x, BroadcastMap(IndexMap::Dense(x->shape), spread.shape)));
  }
  return packer_.Compute(node, spread, [&](std::span<const Exprs> terms) {
    given.clear();
    for (const Exprs& term : terms) given.push_back(term[0]);
    return ComputeNode(node, given);
  });
}

Exprs Unroller::Reduction(const Node& node, const Array& x) {
  const internal::Reduction reduction(ToShape(x.shape), node.attributes);
  const Extents strides = RowMajorStrides(x.shape);
  IndexMap reduced_last;
  for (const bool reduced : {false, true}) {
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (reduction.reduces(axis) != reduced) continue;
      reduced_last.shape.push_back(x.shape[axis]);
      reduced_last.strides.push_back(strides[axis]);
    }
  }
  const Primitive primitive = node.op->primitive;
  return packer_.Compute(
      node, {ShapeOf(node), reduction.Count().size(), {Spreading(x, reduced_last)}, 1, primitive},
      [&](std::span<const Exprs> terms) { return Reduce(primitive, terms[0]); });
}

Exprs Unroller::Product(const Node& node, const Array& a, const Array& b) {
  const Extents shape = ShapeOf(node);
  const size_t rank = shape.size();
  // Both over [batch..., rows, columns, inner].
  IndexMap left = IndexMap::Dense(a.shape);
  left.shape.insert(left.shape.begin() + static_cast<int64_t>(rank) - 1, shape.back());
  left.strides.insert(left.strides.begin() + static_cast<int64_t>(rank) - 1, 0);
  IndexMap right = {0, left.shape, RowMajorStrides(b.shape)};
  right.strides.push_back(std::exchange(right.strides[rank - 2], 0));
  return packer_.Compute(
      node, {shape, a.shape.back(), {Spreading(a, left), Spreading(b, right)}, 1, kSum},
      [](std::span<const Exprs> terms) { return Dot(terms[0], terms[1]); });
}

Exprs Unroller::SumInto(const Node& node, const Exprs& terms, const std::vector<int64_t>& targets) {
  std::vector<Exprs> sums(SizeOf(node.types[0]));
  for (size_t i = 0; i < terms.size(); ++i) sums[targets[i]].push_back(terms[i]);
  Exprs totals;
  for (const Exprs& sum : sums) {
    totals.push_back(sum.empty() ? Like(terms[0], 0) : Reduce(kSum, sum));
  }
  return totals;
}

Exprs Unroller::Gather(const Node& node, const Array& data, const Array& indices) {
  const Exprs checked = CheckedIndices(node, indices, data.shape);
  const bool fixed = !data.elements.empty() && std::ranges::all_of(checked, &Expr::is_constant);
  const Array source = fixed ? data : InMemory(data);
  const int64_t width = data.shape[2];
  Exprs picked;
  for (int64_t i = 0; i < std::ssize(checked); ++i) {
    const int64_t batch = i / indices.shape[1];
    const int64_t bytes = SizeOf(data.dtype);
    const Exprs row =
        fixed ? Pick(data.elements,
                     {(batch * data.shape[1] + ValueOf(checked[i])) * width, {width}, {1}})
              : packer_.Load(Step(source.place->After(batch * source.strides[0] * bytes),
                                  AsAddress(checked[i]), source.strides[1] * bytes),
                             data.dtype, {width}, {source.strides[2]}, source.changes);
    picked.insert(picked.end(), row.begin(), row.end());
  }
  return picked;
}

Exprs Unroller::ScatterAdd(const Node& node, const Array& updates, const Array& indices) {
  const Extents shape = ShapeOf(node);
  const Exprs checked = CheckedIndices(node, indices, shape);
  const int64_t width = shape[2];
  // Where update i goes if its index is 0.
  const auto start_of = [&](int64_t i) {
    return i / width / indices.shape[1] * shape[1] * width + i % width;
  };
  const int64_t count = std::ssize(updates.elements);
  if (std::ranges::all_of(checked, &Expr::is_constant)) {
    std::vector<int64_t> targets(count);
    for (int64_t i = 0; i < count; ++i) {
      targets[i] = start_of(i) + ValueOf(checked[i / width]) * width;
    }
    return SumInto(node, updates.elements, targets);
  }
  const int64_t bytes = SizeOf(updates.dtype);
  const Place sums = Reserve(ElementCount(shape) * bytes);
  packer_.Store(sums, shape, Exprs(ElementCount(shape), builder_.Number(updates.dtype, 0)));
  for (int64_t i = 0; i < count; ++i) {
    const Place sum =
        Step(sums.After(start_of(i) * bytes), AsAddress(checked[i / width]), width * bytes);
    Store(sum, Load(sum, updates.dtype, 1, true) + updates.elements[i]);
  }
  return At(AfterStores(sums), node.types[0]).elements;
}

}  // namespace pullback::internal::codegen
