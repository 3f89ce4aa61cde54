// What the factorizations share. Each op flattens its batch axes and applies a primitive on
// [batch, rows, columns], whose name begins with Batch. The derivatives are stated on those.
#pragma once

#include "ops/linalg/dense/algorithms.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"

namespace pullback::internal {

// The parts of RegisterLinearAlgebra in other files.
void RegisterDecompositions(OpRegistry& ops);
void RegisterMatrixFunctions(OpRegistry& ops);
void RegisterSparseMatrices(OpRegistry& ops);

inline Value T(Value matrices) { return MatrixTranspose(matrices); }
Value AsMatrices(Value scalars);
Value BatchSolve(Value a, Value b, const std::string& triangle);

// 1 where `holds`, and else NaN, for which check_finite blames this node.
Value NanUnless(Value holds, DType dtype);
// The difference below which two numbers of size 1 leave too few digits to divide by.
double LeastGap(DType dtype);
// A factorization's own error, relative to the largest element. It is that of float64.
inline constexpr double kFactorizationError = 0x1p-44;
// 1 / (values[j] − values[i]) at [i, j], or NaN where rounding has made the gap.
Value ReciprocalGaps(Value values);
// The matrices with zeros on their diagonal, which hide what was there.
Value OffDiagonal(Value matrices);

// Requires [batch, n, n] of each operand, and returns that type.
Type SquareType(const Call& call);
OpDef Batched(std::string name, std::string summary, dense::Algorithm algorithm,
              decltype(OpDef::infer) infer, JvpRule jvp = {});

// To and from one batch axis.
Value Flattened(Value matrices, const Shape& batch);
Value Restored(Value flat, const Shape& batch);
// Refuses a first operand that is not square.
Shape SquareBatch(const Call& call);
// The results of a primitive on the call's one operand.
Values OverBatch(const Call& call, const Shape& batch, std::string_view primitive,
                 const Attributes& attributes = {});

}  // namespace pullback::internal
