// Norms, and reductions of two arrays, which broadcast against each other.
#pragma once

#include "pullback/ops/reduce.h"

namespace pullback {

Value Norm1(Operand x, const ReduceOptions& options = {});
// Free of overflow and underflow. The gradient at 0 is 0.
Value Norm2(Operand x, const ReduceOptions& options = {});
Value NormMax(Operand x, const ReduceOptions& options = {});
// x scaled to unit Norm2 over `axes`, or over all of them. Zeros stay zeros.
Value Normalize(Operand x, const std::vector<int64_t>& axes = {});

Value Dot(Operand x, Operand y, const ReduceOptions& options = {});
// 0 if either vector is zero.
Value CosineSimilarity(Operand x, Operand y, const ReduceOptions& options = {});
Value CosineDistance(Operand x, Operand y, const ReduceOptions& options = {});
Value EuclideanDistance(Operand x, Operand y, const ReduceOptions& options = {});
Value ManhattanDistance(Operand x, Operand y, const ReduceOptions& options = {});
// 1 − Σ min(x, y) / Σ max(x, y), and 0 for two zero vectors.
Value JaccardDistance(Operand x, Operand y, const ReduceOptions& options = {});
// The fraction of elements that differ, as float32 unless the operands are float64.
Value HammingDistance(Operand x, Operand y, const ReduceOptions& options = {});

}  // namespace pullback
