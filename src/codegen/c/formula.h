// An array as a way to write the code of any one element. Formulas compose, so a chain of views,
// elementwise ops and sums becomes one loop nest once its result is stored.
#pragma once

#include <functional>
#include <optional>

#include "base/index_map.h"
#include "codegen/c/storage.h"
#include "codegen/code_builder.h"

namespace pullback::internal::codegen::c99 {

using Offsets = std::span<const Expr>;  // Addresses that count elements.

struct Formula {
  const Extents& shape() const { return maps[0].shape; }
  int64_t size() const { return ElementCount(shape()); }

  std::vector<IndexMap> maps;            // At least one, and all of one shape.
  std::function<Expr(Offsets)> element;  // From the offset that each map gives.
  int operations = 0;                    // 0 if an element only has to be read.
  BufferPtr buffer = nullptr;            // From which it is then read, if its place is fixed.
};

Expr LoadFrom(const Buffer& buffer, Expr offset);
void StoreInto(const Buffer& buffer, Expr offset, Expr value);
// offset + steps·stride.
Expr Moved(Expr offset, Expr steps, int64_t stride);
Expr AsInteger(Expr offset);

Formula Reading(BufferPtr buffer, const Extents& shape);
Formula Repeating(Expr value, const Extents& shape);
// Each element's offset, as an int64.
Formula Counting(IndexMap map);

// Nothing if `change` gives nothing for one of the maps.
std::optional<Formula> Remapped(Formula formula,
                                absl::FunctionRef<std::optional<IndexMap>(const IndexMap&)> change);
std::optional<Formula> Reshaped(Formula formula, const Extents& shape);
Formula Broadcasted(Formula formula, const Extents& shape);
Formula Permuted(Formula formula, const Extents& order);
// One position of the first axis.
Formula Row(Formula formula, Expr position);

// Elementwise, on operands of one shape.
Formula Combined(std::vector<Formula> operands, std::function<Expr(const Exprs&)> combine);

struct Fold {
  Primitive reduction;
  DType dtype;
  int64_t longest_run;  // A sum of more floats than this goes by blocks, which keeps it accurate.
};
// Over the axes from `first_axis` on.
Formula Folded(Formula terms, size_t first_axis, const Fold& fold);

void ForEachPosition(CodeBuilder& builder, int64_t count, absl::FunctionRef<void(Expr)> visit);
// Writes loops in which `visit` gets each element, and its offset by `places` of the same shape.
void ForEach(CodeBuilder& builder, const Formula& formula, const IndexMap& places,
             absl::FunctionRef<void(Expr element, Expr place)> visit);

}  // namespace pullback::internal::codegen::c99
