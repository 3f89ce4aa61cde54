#include "codegen/rows.h"

#include <algorithm>

#include "codegen/lanes.h"
#include "codegen/memory.h"

namespace pullback::internal::codegen {
namespace {

// So many of the first columns are adjacent, and go as one vector.
size_t RunLength(std::span<const int64_t> columns, const Dialect& dialect) {
  size_t length = 1;
  while (length < columns.size() && std::cmp_less(length, dialect.lanes) &&
         std::cmp_equal(columns[length] - columns[0], length)) {
    ++length;
  }
  return dialect.partial_access || std::cmp_equal(length, dialect.lanes) ? length : 1;
}

// Whether several rows fit into one vector, and the columns all lie in one row.
bool HasShortRows(const Rows& rows) {
  return rows.count > 1 && rows.stride > 0 && rows.stride <= kLongestShortRow &&
         rows.columns.back() - rows.columns.front() < rows.stride;
}

}  // namespace

Exprs LoadRowsAt(std::span<const Place> starts, DType dtype, std::span<const int64_t> columns,
                 bool pinned) {
  Exprs loaded;
  Exprs runs(starts.size());
  Exprs lanes(starts.size());
  while (!columns.empty()) {
    const auto length = static_cast<int>(RunLength(columns, starts[0].base.builder->dialect()));
    for (size_t row = 0; row < starts.size(); ++row) {
      runs[row] = Load(starts[row].After(columns[0] * SizeOf(dtype)), dtype, length, pinned);
    }
    for (int column = 0; column < length; ++column) {
      for (size_t row = 0; row < starts.size(); ++row) lanes[row] = Extract(runs[row], column);
      loaded.push_back(Pack(lanes));
    }
    columns = columns.subspan(length);
  }
  return loaded;
}

Exprs LoadRows(const Rows& rows, bool pinned) {
  const auto& [first, dtype, stride, count, columns] = rows;
  const int64_t bytes = SizeOf(dtype);
  Exprs loaded;
  if (stride == 0 || stride == 1 || count == 1) {
    for (const int64_t column : columns) {
      loaded.push_back(Load(first.After(column * bytes), dtype, stride == 0 ? 1 : count, pinned));
    }
    return loaded;
  }
  if (!HasShortRows(rows)) {
    std::vector<Place> starts(count);
    for (int row = 0; row < count; ++row) starts[row] = first.After(row * stride * bytes);
    return LoadRowsAt(starts, dtype, columns, pinned);
  }
  const int lanes = first.base.builder->dialect().lanes;
  const int64_t size = (count - 1) * stride + columns.back() - columns[0] + 1;
  Exprs vectors;
  for (int64_t at = 0; at < size; at += lanes) {
    vectors.push_back(Load(first.After((columns[0] + at) * bytes), dtype,
                           static_cast<int>(std::min<int64_t>(lanes, size - at)), pinned));
  }
  for (Exprs picked(count); const int64_t column : columns) {
    for (int64_t at = column - columns[0]; Expr & element : picked) {
      element = Extract(vectors[at / lanes], static_cast<int>(at % lanes));
      at += stride;
    }
    loaded.push_back(Pack(picked));
  }
  return loaded;
}

void StoreRows(const Rows& rows, std::span<const Expr> values) {
  const auto& [first, dtype, stride, count, columns] = rows;
  const int64_t bytes = SizeOf(dtype);
  const Dialect& dialect = first.base.builder->dialect();
  const auto store = [&](int64_t offset, std::span<const Expr> elements) {
    Store(rows.first.After(offset * bytes), Pack(elements), static_cast<int>(elements.size()));
  };
  Exprs elements;
  if (stride == 1 || count == 1) {
    for (size_t i = 0; i < columns.size(); ++i) {
      Store(first.After(columns[i] * bytes), values[i], count);
    }
  } else if (HasShortRows(rows) && std::ssize(columns) == stride) {
    for (int64_t at = 0; at < count * stride; ++at) {
      elements.push_back(Extract(values[at % stride], static_cast<int>(at / stride)));
      if (std::ssize(elements) < dialect.lanes && at + 1 < count * stride) continue;
      store(columns[0] + at + 1 - std::ssize(elements), elements);
      elements.clear();
    }
  } else {
    for (size_t column = 0; column < columns.size(); column += elements.size()) {
      const size_t length = RunLength(columns.subspan(column), dialect);
      elements.resize(length > 2 ? length : 1);
      for (int row = 0; row < count; ++row) {
        for (size_t i = 0; i < elements.size(); ++i) elements[i] = Extract(values[column + i], row);
        store(row * stride + columns[column], elements);
      }
    }
  }
}

}  // namespace pullback::internal::codegen
