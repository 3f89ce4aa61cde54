#pragma once

#include <cstdint>

#include "pullback/value.h"

namespace pullback {

struct CumulativeOptions {
  int64_t axis = -1;
  bool exclusive = false;  // Leaves each element out of its own result.
  bool reverse = false;    // Accumulates from the end.
};

Value CumSum(Operand x, const CumulativeOptions& options = {});
Value CumProd(Operand x, const CumulativeOptions& options = {});

// h[0] = b[0] and h[i] = a[i]·h[i − 1] + b[i] along the last axis: a discounted sum or a filter.
Value LinearRecurrence(Operand a, Operand b);

}  // namespace pullback
