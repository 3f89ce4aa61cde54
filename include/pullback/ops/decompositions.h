// Factorizations of matrices [m, n] in the last two axes, with k = min(m, n); the other axes are a
// batch. A matrix that is not finite gives NaN, and leaves the rest of its batch alone.
#pragma once

#include <optional>

#include "pullback/value.h"

namespace pullback {

struct QrFactors {
  Value q;  // [m, k], with orthonormal columns.
  Value r;  // [k, n], an upper triangle whose diagonal is not negative.
};
// a = q·r.
QrFactors Qr(Operand a);

struct SingularSystem {
  Value u;       // [m, k].
  Value values;  // [k], descending.
  Value v;       // [n, k], each column with its largest element positive.
};
// a = u·diag(values)·vᵀ.
SingularSystem Svd(Operand a);

struct RankOptions {
  // Singular values up to this share of the largest count as 0. The default is max(m, n) times the
  // dtype's epsilon.
  std::optional<double> tolerance = {};
};
// Below full rank its derivative is NaN.
Value PseudoInverse(Operand a, const RankOptions& options = {});
// The shortest x among those with the least ‖a·x − b‖, where b is one vector or has matrices whose
// batch axes broadcast against a's.
Value LeastSquares(Operand a, Operand b, const RankOptions& options = {});

}  // namespace pullback
