// A table that is changed by rows lies in memory, where its loads and stores keep their order.
#include "base/strided.h"
#include "codegen/arithmetic.h"
#include "codegen/memory.h"
#include "codegen/unroller.h"
#include "graph/failure.h"
#include "ops/array/update_rows.h"

namespace pullback::internal::codegen {
namespace {

// The bytes go as whole vectors, whatever their dtype, and the rest element by element.
void CopyDense(const Array& from, const Place& to) {
  CodeBuilder& builder = *to.base.builder;
  const Dialect& dialect = builder.dialect();
  const int64_t bytes = ElementCount(from.shape) * SizeOf(from.dtype);
  const int64_t step = dialect.lanes * SizeOf(dialect.widest);
  const int64_t vectors = bytes / step;
  builder.Count(builder.Address(vectors * step), step, vectors, {}, [&](Expr offset, const Exprs&) {
    Store(Step(to, offset, 1),
          Load(Step(*from.place, offset, 1), dialect.widest, dialect.lanes, true), dialect.lanes);
    return Exprs();
  });
  for (int64_t offset = vectors * step; offset < bytes; offset += SizeOf(from.dtype)) {
    Store(to.After(offset), Load(from.place->After(offset), from.dtype, 1, true));
  }
}

}  // namespace

Array Unroller::TableAt(const Place& place, const Type& type) {
  Array table = At(place, type, true);
  table.is_own = true;
  return table;
}

Place Unroller::RoomFor(const Type& type, const Destination& destination) {
  return destination.place ? *destination.place : Reserve(type.Bytes().size());
}

void Unroller::Put(const Array& array, const Place& place) {
  if (array.changes && array.place == place) return;
  array.elements.empty() ? CopyDense(array, place)
                         : packer_.Store(place, array.shape, array.elements);
}

Place Unroller::Claim(const Array& table, const Destination& destination) {
  if (table.is_own && destination.reads_last) return *table.place;
  const Place place = RoomFor({table.dtype, ToShape(table.shape)}, destination);
  Put(table, place);
  return place;
}

Array Unroller::UpdateRows(const Node& node, Operands operands, const Destination& destination) {
  const Array& rows = *operands[1];
  const Extents& shape = operands[0]->shape;
  const Place table = Claim(*operands[0], destination);
  const int64_t count = rows.shape[2];
  const int64_t row_bytes = shape[2] * SizeOf(rows.dtype);
  for (int64_t i = 0; const Expr index : operands[2]->elements) {
    const Expr checked = CheckedIndex(index, shape[1] - count / shape[2] + 1, FailureOf(node, {}));
    const Place place =
        Step(table.After(i / rows.shape[1] * shape[1] * row_bytes), AsAddress(checked), row_bytes);
    const auto first = rows.elements.begin() + i++ * count;
    Exprs row(first, first + count);
    if (IsAddRows(*node.op)) {
      const Primitive sum = rows.dtype == kBool ? Primitive::kMaximum : Primitive::kAdd;
      const Spread spread = {
          .shape = {count},
          .operands = {{packer_.Load(place, rows.dtype, {count}, {1}, true)}, {row}}};
      row = packer_.Compute(node, spread, [&](std::span<const Exprs> terms) {
        return Compute(sum, terms[0][0], terms[1][0]);
      });
    }
    packer_.Store(place, {count}, row);
  }
  return TableAt(table, node.types[0]);
}

}  // namespace pullback::internal::codegen
