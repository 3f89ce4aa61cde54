// The loops that row_loops.h finds.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "codegen/c/lowering.h"
#include "codegen/memory.h"

namespace pullback::internal::codegen::c99 {
namespace {

// The order of the axes of a split shape that has the rows first.
Extents RowsFirst(const Cut& cut, size_t rank) {
  Extents order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + cut.axis + 1, order.begin() + cut.axis + 2);
  return order;
}

// What all rows of a constant agree on can be folded, as the seeds of a sparse derivative often
// can.
void FoldUniform(const Tensor& values, IndexMap rows, Exprs& row) {
  const int64_t count = std::exchange(rows.shape[0], 1);
  const int64_t width = SizeOf(values.dtype());
  for (size_t i = 0; const int64_t offset : OffsetsOf(rows)) {
    const std::byte* first = static_cast<const std::byte*>(values.data()) + offset * width;
    int64_t alike = 1;
    while (alike < count &&
           std::memcmp(first, first + alike * rows.strides[0] * width, width) == 0) {
      ++alike;
    }
    if (alike == count) row[i] = row[i].builder->Element(values, offset);
    ++i;
  }
}

}  // namespace

Held Lowering::RowOf(const Held& x, const Formula& rows, const Extents& shape, Expr position) {
  constexpr int64_t kMostInVariables = 64;
  Held row = {x.dtype, shape, {}, Row(rows, position)};
  if (style_ == Style::kCompact || row.size() > kMostInVariables) return row;
  ElementsOf(row);
  if (rows.buffer != nullptr) {
    const Variable& variable = storage_.variables()[rows.buffer->variable];
    if (variable.kind == Variable::kConstant) {
      FoldUniform(*variable.values, rows.maps[0], row.elements);
    }
  }
  return row;
}

Helds Lowering::Rows(const Function& function, const RowLoop& loop, Operands operands, Expr key) {
  std::vector<std::optional<Formula>> rows(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    Held& x = *operands[i];
    Settle(x);
    if (const std::optional<Cut>& cut = loop.operands[i].cut) {
      rows[i] = Permuted(InShape(x, cut->Split(x.shape)), RowsFirst(*cut, x.shape.size() + 2));
    }
  }
  Helds results;
  for (const RowLoop::Port& port : loop.results) {
    const Node& node = function.nodes[port.id.node];
    const Extents shape = ToExtents(node.types[0].shape);
    results.push_back({node.types[0].dtype, shape, {}, Reading(RoomFor(node), shape)});
  }

  SetSource(loop.body.nodes.back());
  ForEachPosition(builder_, loop.count, [&](Expr position) {
    Helds arguments;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Extents shape = ToExtents(loop.body.nodes[i].types[0].shape);
      arguments.push_back(rows[i] ? RowOf(*operands[i], *rows[i], shape, position) : *operands[i]);
    }
    for (size_t i = 0; Held & row : Run(loop.body, std::move(arguments), key)) {
      const Cut& cut = *loop.results[i].cut;
      const Held& all = results[i++];
      IndexMap places = IndexMap::Dense(cut.Split(all.shape));
      places.shape[cut.axis + 1] = 1;
      StoreAt(row, *all.formula->buffer, places, Times(position, places.strides[cut.axis + 1]));
    }
  });
  return results;
}

}  // namespace pullback::internal::codegen::c99
