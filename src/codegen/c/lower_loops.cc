// The primitives of arrays that are not unrolled.
#include <numeric>

#include "codegen/arithmetic.h"
#include "codegen/c/lowering.h"
#include "codegen/memory.h"
#include "graph/failure.h"
#include "ops/array/reduction.h"
#include "ops/array/view_map.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Primitive;

constexpr int64_t kLongestSum = 128;
// Compilers make vectors of a product's columns only while its sum is one loop.
constexpr int64_t kLongestSumOfProducts = 1024;

Extents ShapeOf(const Node& node) { return ToExtents(node.types[0].shape); }

Extents Inserted(Extents shape, size_t axis, int64_t size) {
  shape.insert(shape.begin() + static_cast<int64_t>(axis), size);
  return shape;
}

// The first of the axes that hold `inner` elements between them, if some last ones do.
std::optional<size_t> FirstAxisOf(const Extents& shape, int64_t inner) {
  size_t axis = shape.size();
  int64_t count = 1;
  while (axis > 0 && count < inner) count *= shape[--axis];
  return count == inner ? std::optional(axis) : std::nullopt;
}

// The row of `indexed`, which is [batch, rows, width], that an index picks.
Expr PickedRow(const Node& node, Expr index, const Extents& indexed) {
  index.builder->SetSource(node.origin, node.op->name);
  return AsAddress(
      CheckedIndex(index, indexed[1], FailureOf(node, std::array{Type{kInt64, ToShape(indexed)}})));
}

void AddInto(const Buffer& sums, Expr place, Expr term) {
  StoreInto(sums, place, LoadFrom(sums, place) + term);
}

}  // namespace

Formula Lowering::InLoops(const Node& node, Operands operands) {
  const Primitive primitive = node.op->primitive;
  const DType dtype = node.types[0].dtype;
  if (IsElementwise(primitive)) return Elementwise(node, operands);
  if (primitive == kIota) {
    Formula positions = Combined({Counting(IndexMap::Dense(ShapeOf(node)))},
                                 [dtype](const Exprs& x) { return Convert(x[0], dtype); });
    positions.operations = 0;
    return positions;
  }
  if (primitive == kConcat) return Concat(node, operands);
  Held& x = *operands[0];
  if (x.size() == 0) {
    if (primitive == kGatherRows) PickedRow(node, builder_.Bits(kInt64, 0), x.shape);
    return Repeating(
        IsReduction(primitive) ? IdentityOf(builder_, primitive, dtype) : builder_.Number(dtype, 0),
        ShapeOf(node));
  }
  if (IsReduction(primitive)) return Reduction(node, x);
  if (node.op->Has(Trait::kRecursAlongRows)) return Recurrences(node, operands);
  switch (primitive) {
    case kBatchMatMul: return Product(node, x, *operands[1]);
    case kUniformDraws: return Draws(node, x);
    case kGatherRows: return Gather(node, x, *operands[1]);
    case kScatterAddRows: return ScatterAdd(node, x, *operands[1]);
    case kOverlapAdd: return OverlapAdd(node, x);
    default: Fail(*node.origin, ": ", node.op->name, " cannot be written as C");
  }
}

Formula Lowering::Elementwise(const Node& node, Operands operands) {
  const Extents shape = ShapeOf(node);
  std::vector<Formula> spread;
  for (Held* x : operands) {
    if (x->size() < ElementCount(shape)) Settle(*x);
    spread.push_back(Broadcasted(InShape(*x, x->shape), shape));
  }
  return Combined(std::move(spread), [this, &node](const Exprs& elements) {
    // In a loop, checking a factor costs more than multiplying it by 0.
    const Override careful(builder_.hopeful, false);
    SetSource(node);
    return ComputeNode(node, elements);
  });
}

Formula Lowering::Reduction(const Node& node, Held& x) {
  const internal::Reduction reduction(ToShape(x.shape), node.attributes);
  Extents order(x.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const size_t reduced = std::ranges::stable_partition(order, [&](int64_t axis) {
                           return !reduction.reduces(axis);
                         }).size();
  return Folded(Permuted(InShape(x, x.shape), order), order.size() - reduced,
                {node.op->primitive, x.dtype, kLongestSum});
}

// Over [batch and rows..., columns, inner...]. A convolution's windows are read in place, so the
// rows and the inner axis may each be several.
Formula Lowering::Product(const Node& node, Held& a, Held& b) {
  Settle(a);
  Settle(b);
  const size_t rank = a.shape.size();
  const int64_t columns = b.shape.back();
  Extents own = FormulaOf(a).shape();
  if (rank > 2 || !FirstAxisOf(own, a.shape.back())) own = a.shape;
  const size_t inner = own == a.shape ? rank - 1 : FirstAxisOf(own, a.shape.back()).value();
  const Extents all = Inserted(own, inner, columns);
  const Formula left = Reshaped(InShape(a, own), Inserted(own, inner, 1)).value();

  Extents order(rank + 1);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 1], order[rank]);
  const Formula each_row = Permuted(InShape(b, Inserted(b.shape, rank - 2, 1)), order);
  const Formula right =
      Reshaped(Broadcasted(each_row, Inserted(a.shape, rank - 1, columns)), all).value();

  Formula sums =
      Folded(Combined({Broadcasted(left, all), right}, [](const Exprs& x) { return x[0] * x[1]; }),
             inner + 1, {kSum, a.dtype, kLongestSumOfProducts});
  sums.element = [this, &node, sum = std::move(sums.element)](Offsets at) {
    SetSource(node);
    return sum(at);
  };
  return sums;
}

Formula Lowering::Draws(const Node& node, Held& keys) {
  Settle(keys);
  const Extents shape = {keys.size(), ElementCount(ShapeOf(node)) / keys.size()};
  return Combined(
      {Broadcasted(InShape(keys, {keys.size(), 1}), shape), Counting({0, shape, {0, 1}})},
      [](const Exprs& x) { return x[0].builder->Lanewise({Op::kDraw, kFloat32}, x[0], x[1]); });
}

Formula Lowering::Concat(const Node& node, Operands parts) {
  const int64_t axis = NormalizeAxis(node.attributes.Int("axis"), node.types[0].shape);
  const BufferPtr joined = RoomFor(node);
  IndexMap places = IndexMap::Dense(ShapeOf(node));
  for (Held* part : parts) {
    places.shape = part->shape;
    StoreAt(*part, *joined, places);
    places.offset += places.shape[axis] * places.strides[axis];
  }
  return Reading(joined, ShapeOf(node));
}

Formula Lowering::Gather(const Node& node, Held& data, Held& indices) {
  Settle(data);
  const Formula rows = InShape(data, data.shape);
  const BufferPtr picked = RoomFor(node);
  const Extents shape = ShapeOf(node);
  const Formula picks = InShape(indices, indices.shape);
  ForEachPosition(builder_, shape[0], [&](Expr batch) {
    ForEach(builder_, Row(picks, batch), {0, {shape[1]}, {shape[2]}}, [&](Expr index, Expr start) {
      const Formula row = Row(Row(rows, batch), PickedRow(node, index, data.shape));
      start = Moved(start, batch, shape[1] * shape[2]);
      ForEach(builder_, row, IndexMap::Dense(row.shape()),
              [&](Expr x, Expr column) { StoreInto(*picked, Moved(start, column, 1), x); });
    });
  });
  return Reading(picked, shape);
}

Formula Lowering::ScatterAdd(const Node& node, Held& updates, Held& indices) {
  const Formula rows = InShape(updates, updates.shape);
  const Formula picks = InShape(indices, indices.shape);
  const Formula sums = Zeros(node);
  const Extents shape = ShapeOf(node);
  ForEachPosition(builder_, shape[0], [&](Expr batch) {
    const IndexMap positions = IndexMap::Dense({indices.shape[1]});
    ForEach(builder_, Row(picks, batch), positions, [&](Expr index, Expr position) {
      const Expr start = Times(Moved(PickedRow(node, index, shape), batch, shape[1]), shape[2]);
      ForEach(builder_, Row(Row(rows, batch), position), IndexMap::Dense({shape[2]}),
              [&](Expr x, Expr column) { AddInto(*sums.buffer, Moved(start, column, 1), x); });
    });
  });
  return sums;
}

Formula Lowering::OverlapAdd(const Node& node, Held& windows) {
  const Formula terms = InShape(windows, windows.shape);
  const Formula sums = Zeros(node);
  IndexMap places = OverlapMap(node);
  places.shape = windows.shape;
  ForEach(builder_, terms, places, [&](Expr x, Expr place) { AddInto(*sums.buffer, place, x); });
  return sums;
}

// h[i] = a[i]·h[i − 1] + b[i] along the middle axis, where a is 1 if there is only b.
Formula Lowering::Recurrences(const Node& node, Operands operands) {
  const Extents shape = ShapeOf(node);
  const bool reverse = node.attributes.Bool("reverse");
  std::vector<Formula> given;
  for (Held* x : operands) given.push_back(Permuted(InShape(*x, shape), {0, 2, 1}));
  const BufferPtr results = RoomFor(node);
  const auto recur = [&](Expr row, Expr column) {
    const auto step = [&](Expr position, Expr before) {
      Exprs x;
      for (const Formula& all : given) {
        Held element = {node.types[0].dtype, {}, {}, Row(Row(Row(all, row), column), position)};
        x.push_back(ElementsOf(element)[0]);
      }
      const Expr h = before.ok() ? (x.size() == 2 ? x[0] * before : before) + x.back() : x.back();
      StoreInto(*results, Moved(Moved(column, position, shape[2]), row, shape[1] * shape[2]), h);
      return Exprs{h};
    };
    const Expr first = builder_.Address(reverse ? shape[1] - 1 : 0);
    const Expr second = Advance(first, {}, reverse ? -1 : 1);
    builder_.Count(builder_.Address(shape[1] - 1), 1, shape[1] - 1, step(first, {}),
                   [&](Expr counter, const Exprs& h) {
                     return step(Moved(second, counter, reverse ? -1 : 1), h[0]);
                   });
  };
  ForEachPosition(builder_, shape[0], [&](Expr row) {
    ForEachPosition(builder_, shape[2], [&](Expr column) { recur(row, column); });
  });
  return Reading(results, shape);
}

Formula Lowering::Zeros(const Node& node) {
  Held zeros = {node.types[0].dtype, ShapeOf(node)};
  zeros.formula = Repeating(builder_.Number(zeros.dtype, 0), zeros.shape);
  MoveInto(zeros, RoomFor(node));
  return *zeros.formula;
}

}  // namespace pullback::internal::codegen::c99
