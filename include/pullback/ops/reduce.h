#pragma once

#include <cstdint>
#include <vector>

#include "pullback/value.h"

namespace pullback {

struct ReduceOptions {
  std::vector<int64_t> axes = {};  // Empty means all.
  bool keep_dims = false;          // Keeps each reduced axis with size 1.
};

struct VarianceOptions {
  std::vector<int64_t> axes = {};
  bool keep_dims = false;
  int64_t correction = 1;  // Divides by n − correction.
};

Value Sum(Operand x, const ReduceOptions& options = {});
Value Prod(Operand x, const ReduceOptions& options = {});
Value Mean(Operand x, const ReduceOptions& options = {});
// NaN propagates and ties share the gradient. No elements give the lowest value, such as −∞.
Value Max(Operand x, const ReduceOptions& options = {});
Value Min(Operand x, const ReduceOptions& options = {});
Value All(Operand x, const ReduceOptions& options = {});
Value Any(Operand x, const ReduceOptions& options = {});
Value LogSumExp(Operand x, const ReduceOptions& options = {});
// Σ (x − mean).
Value Bias(Operand x, Operand mean, const ReduceOptions& options = {});
Value Var(Operand x, const VarianceOptions& options = {});
Value Std(Operand x, const VarianceOptions& options = {});

}  // namespace pullback
