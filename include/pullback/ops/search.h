// Ops that find positions. An index is int64, and over several axes it counts in row-major order.
// Among equals the first wins.
#pragma once

#include "pullback/ops/reduce.h"

namespace pullback {

// NaN counts as the extreme.
Value ArgMax(Operand x, const ReduceOptions& options = {});
Value ArgMin(Operand x, const ReduceOptions& options = {});
Value ArgAbsMax(Operand x, const ReduceOptions& options = {});
Value ArgAbsMin(Operand x, const ReduceOptions& options = {});

// −1 if the condition holds nowhere.
Value FirstIndex(Operand condition, const ReduceOptions& options = {});
Value LastIndex(Operand condition, const ReduceOptions& options = {});

// Sorting is stable, and NaN counts as the largest value.
struct SortOptions {
  int64_t axis = -1;
  bool descending = false;
};
Value Sort(Operand x, const SortOptions& options = {});
Value ArgSort(Operand x, const SortOptions& options = {});

struct TopKOptions {
  int64_t axis = -1;
  bool largest = true;
};
struct TopKResult {
  Value values;
  Value indices;
};
// The k largest or smallest elements, the most extreme first.
TopKResult TopK(Operand x, const Dim& k, const TopKOptions& options = {});

}  // namespace pullback
