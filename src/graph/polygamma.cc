#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/scalar_math.h"

namespace pullback::internal {
namespace {

// The extra bits absorb the cancellation near the zeros of digamma.
using Wide = long double;

constexpr int kMaxOrder = 100;
constexpr Wide kPi = std::numbers::pi_v<Wide>;

// B₂, B₄, ...
constexpr std::array<Wide, 10> kBernoulli = {
    1.0L / 6,       -1.0L / 30, 1.0L / 42,      -1.0L / 30,     5.0L / 66,
    -691.0L / 2730, 7.0L / 6,   -3617.0L / 510, 43867.0L / 798, -174611.0L / 330};

Wide InversePower(Wide x, int exponent) {
  Wide power = 1;
  for (; exponent > 0; --exponent) power *= x;
  return 1 / power;
}

// Steps x up by ψ(x + 1) = ψ(x) + 1/x until the asymptotic series has converged.
Wide ForPositive(int order, Wide x) {
  const Wide factorial = std::tgamma(static_cast<Wide>(order + 1));
  Wide sum = 0;
  while (x < 16 + order) sum += factorial * InversePower(x++, order + 1);
  const Wide power = InversePower(x, order);
  sum += (order == 0 ? -std::log(x) : factorial / order * power) + factorial * power / (2 * x);
  Wide term = factorial * (order + 1) / 2 * power / (x * x);
  for (int k = 2; const Wide bernoulli : kBernoulli) {
    sum += bernoulli * term;
    term *= static_cast<Wide>(order + k) * (order + k + 1) / ((k + 1) * (k + 2)) / (x * x);
    k += 2;
  }
  return order % 2 == 0 ? -sum : sum;
}

// Each derivative of cot is a polynomial in cot, because cot′ = −1 − cot².
Wide CotangentDerivative(int order, Wide angle) {
  std::array<Wide, kMaxOrder + 3> polynomial = {0, 1};
  for (int derivative = 0; derivative < order; ++derivative) {
    Wide below = 0;
    for (int power = 0; power <= derivative + 2; ++power) {
      const Wide next = -(power - 1) * below - (power + 1) * polynomial[power + 1];
      below = std::exchange(polynomial[power], next);
    }
  }
  const Wide cotangent = 1 / std::tan(angle);
  Wide value = 0;
  for (int power = order + 1; power >= 0; --power) value = value * cotangent + polynomial[power];
  return value;
}

}  // namespace

double PolygammaOf(double order, double x) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (!(order >= 0 && order <= kMaxOrder) || order != std::floor(order)) return kNan;
  const int n = static_cast<int>(order);
  if (x >= 0) return static_cast<double>(ForPositive(n, x));
  if (x == std::floor(x)) return n % 2 == 1 ? std::numeric_limits<double>::infinity() : kNan;
  // The reflection ψ(1 − x) − ψ(x) = π cot πx, differentiated n times.
  const Wide mirrored = ForPositive(n, Wide{1} - x) * (n % 2 == 0 ? 1 : -1);
  return static_cast<double>(mirrored - std::pow(kPi, n + 1) *
                                            CotangentDerivative(n, kPi * (x - std::round(x))));
}

}  // namespace pullback::internal
