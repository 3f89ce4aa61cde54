// Memory that holds one row after the other, as vectors that have one row in each lane.
#pragma once

#include <span>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// Up to this stride, whole vectors are loaded and stored, each with several rows.
inline constexpr int64_t kLongestShortRow = 4;

// Some elements of each of `count` rows, which start `stride` elements apart.
struct Rows {
  Place first;
  DType dtype;
  int64_t stride;
  int count;
  std::span<const int64_t> columns;  // Ascending.
};

// One expression for each column. Nothing is touched before the first element or after the last.
Exprs LoadRows(const Rows& rows, bool pinned = false);
void StoreRows(const Rows& rows, std::span<const Expr> values);

// The same for rows that start anywhere.
Exprs LoadRowsAt(std::span<const Place> starts, DType dtype, std::span<const int64_t> columns,
                 bool pinned = false);

}  // namespace pullback::internal::codegen
