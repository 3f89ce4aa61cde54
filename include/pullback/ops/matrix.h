// Products, triangles and diagonals. The last two axes are the matrix and the others are a batch.
#pragma once

#include <cstdint>
#include <source_location>
#include <string>

#include "pullback/value.h"

namespace pullback {

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};
// As numpy.matmul: batch axes broadcast, and a vector acts as a row on the left or a column on the
// right.
Value MatMul(Operand a, Operand b, const MatMulOptions& options = {});

// As numpy.einsum, such as "bij,bjk->bik". Operands are contracted from left to right.
Value Einsum(const std::string& equation, const Values& operands,
             std::source_location where = std::source_location::current());

Value MatrixTranspose(Operand x);
// Zeros above, or below, the diagonal that lies `offset` columns to the right of the main one.
Value Tril(Operand x, int64_t offset = 0);
Value Triu(Operand x, int64_t offset = 0);
Value Diagonal(Operand x, int64_t offset = 0);
// Square matrices with the last axis of x on their diagonal.
Value DiagonalMatrix(Operand x);
Value Trace(Operand x);

}  // namespace pullback
