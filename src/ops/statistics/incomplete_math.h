// The regularised incomplete gamma and beta functions of one element. Outside their domain they
// give NaN, and none of them throws or allocates.
#pragma once

#include <cstdint>
#include <span>

namespace pullback::internal {

// The range of a and b. Below it Boost's products underflow, and above it a series may need more
// than its million terms.
inline constexpr double kLeastParameter = 1e-100;
inline constexpr double kLargestParameter = 1e10;

enum class Tail : uint8_t { kLower, kUpper };

double IncompleteGamma(Tail tail, double a, double x);
double IncompleteBeta(Tail tail, double a, double b, double x);
// The x at which the lower tail is p.
double InverseIncompleteGamma(double a, double p);

// A derivative of the lower tail, once by the argument at each position in `by`. Those ascend, and
// the first is not that of x. It is NaN beyond the second order.
double IncompleteGammaSlope(std::span<const int64_t> by, double a, double x);
double IncompleteBetaSlope(std::span<const int64_t> by, double a, double b, double x);

}  // namespace pullback::internal
