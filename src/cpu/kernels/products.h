// The kernels of products whose factors are large, stored in 16 bits or rounded to bfloat16.
// Results and sums are float32.
#pragma once

#include "cpu/kernels/kernel.h"

namespace pullback::internal {

// Whether `set` multiplies pairs of bfloat16 on this CPU, as AVX512-BF16 does at twice the rate of
// float32. It takes subnormal numbers for 0.
bool MultipliesPairs(const InstructionSet& set);

// FindMatMul's kernel for float32, with a pair of bfloat16 in the place of each factor.
inline Kernel FindPairedMatMul(const InstructionSet& set) { return FindMatMul(set, kBFloat16); }

// FindMatVec's kernel for a few columns, and for a left operand that may be stored in 16 bits.
Kernel FindDots(const InstructionSet& set, DType left);
// For a few rows times a right operand in 16 bits. It and the result have column stride 1.
Kernel FindScaledRows(const InstructionSet& set, DType right, int64_t rows);

// A right operand is packed in strips of this many columns, and a left one in rows that are padded
// to a multiple of this many bytes.
inline constexpr int64_t kPackedColumns = 64;
inline constexpr int64_t kPackedRowBytes = 64;

// Packed factors are float32 or, for pairs, bfloat16. The parameters of these kernels start with
// that dtype and the dtype of the operand that they pack, which has stride 1 on one of its axes.
struct PackedKernels {
  // The loops are batch, rows and inner.
  Kernel pack_left;
  // The loops are strips, inner and kPackedColumns. The third parameter is the number of columns.
  Kernel pack_right;
  // The loops are rows, inner and columns. The left operand is packed, or is float32 with any
  // strides. The right one is packed panel by panel, unless the third parameter says that it is.
  Kernel multiply;
};
PackedKernels FindPackedKernels(const InstructionSet& set);

}  // namespace pullback::internal
