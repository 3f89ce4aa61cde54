// Fourier transforms of rows, written as matrix products and elementwise arithmetic. None of them
// is scaled. A length that is not known takes quadratic time.
#pragma once

#include "pullback/value.h"

namespace pullback::internal {

// Complex numbers, with their parts apart.
struct Complex {
  // From pairs along the last axis.
  static Complex Of(Value pairs);
  Value Pairs() const;

  Value re;
  Value im;
};
Complex operator*(const Complex& x, const Complex& y);

// Σ x[j]·exp(sign·2πi·jk / n) for each row of [rows, n, 2].
Value TransformRows(Value x, int sign);
// From [rows, n, 1] to [rows, n / 2 + 1, 2], with the sign −1.
Value TransformRealRows(Value x);
// The transpose of that.
Value TransposedRealRows(Value x, const Dim& n);

}  // namespace pullback::internal
