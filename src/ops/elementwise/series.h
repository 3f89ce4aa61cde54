// Power series for the places where a closed form, or one of its derivatives, cancels.
#pragma once

#include "absl/functional/function_ref.h"
#include "pullback/value.h"

namespace pullback::internal {

// Σ coefficient(j)·(−u)ʲ over the first terms.
Value AlternatingSeries(Value u, int terms, absl::FunctionRef<double(int)> coefficient);

// Up to this u, StumpffSeries and its first two derivatives are exact to rounding. It is above
// (π/2)², the square of the largest half angle that a logarithm gives.
inline constexpr double kStumpffReach = 2.5;

// Σ (−u)ʲ / (2j + k)!. For u = x² and k from 0 to 3, that is cos x, sin x / x, (1 − cos x) / x² and
// (x − sin x) / x³.
Value StumpffSeries(int k, Value u);

}  // namespace pullback::internal
