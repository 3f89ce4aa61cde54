// Proves that a dimension is not negative, by replacing its opaque factors with their bounds.
#include <algorithm>
#include <cstdlib>

#include "base/dim_polynomial.h"

namespace pullback::internal {
namespace {

// Each minimum doubles the cases. The padding of a convolution takes fewer than ten steps.
constexpr int kMostSteps = 24;
// The product of two such numbers does not overflow.
constexpr int64_t kLargestCoefficient = int64_t{1} << 30;

bool IsModerate(int64_t number) {
  return number > -kLargestCoefficient && number < kLargestCoefficient;
}

bool IsModerate(const Dim& dim) {
  return std::ranges::all_of(Dim::Polynomial::Of(dim),
                             [](const auto& term) { return IsModerate(term.second); });
}

// Every function gives no negative result for operands that are not negative.
bool HasOnlyPositiveTerms(const Dim& dim) {
  return std::ranges::all_of(Dim::Polynomial::Of(dim), [](const auto& term) {
    return term.second > 0 && std::ranges::all_of(term.first, [](const DimFactor& factor) {
             const bool first = HasOnlyPositiveTerms(factor.a);
             return factor.Is("max") ? first || HasOnlyPositiveTerms(factor.b)
                                     : first && HasOnlyPositiveTerms(factor.b);
           });
  });
}

bool HasBounds(const DimFactor& factor) {
  return factor.Is("min") || factor.Is("max") ||
         (factor.Is("/") && factor.b.is_known() && factor.b.size() > 0);
}

bool Prove(const Dim& dim, int& steps_left) {
  if (dim.is_known()) return dim.size() >= 0;
  if (HasOnlyPositiveTerms(dim)) return true;
  if (--steps_left < 0 || !IsModerate(dim)) return false;

  // The longest factor goes first, since what it holds may cancel the others.
  const DimTerms terms = Dim::Polynomial::Of(dim);
  const DimFactor* factor = nullptr;
  int64_t scale = 0;
  for (const auto& [monomial, coefficient] : terms) {
    if (monomial.size() != 1 || !HasBounds(monomial[0])) continue;
    if (factor != nullptr && factor->text.size() >= monomial[0].text.size()) continue;
    factor = monomial.data();
    scale = coefficient;
  }
  if (factor == nullptr || !IsModerate(factor->a) || !IsModerate(factor->b)) return false;

  const Dim rest = dim - Dim::Polynomial::ToDim(*factor) * scale;
  if (factor->Is("/")) {
    // a − b < b·(a/b) ≤ a, and a whole number above −1 is not negative.
    const Dim slack = factor->b - 1;
    return Prove(rest * factor->b + (scale > 0 ? factor->a - slack : factor->a) * scale + slack,
                 steps_left);
  }
  const bool needs_both = factor->Is("min") == (scale > 0);
  const bool first = Prove(rest + factor->a * scale, steps_left);
  return first == needs_both ? Prove(rest + factor->b * scale, steps_left) : first;
}

}  // namespace

bool IsNonNegative(const Dim& dim) {
  int steps_left = kMostSteps;
  return Prove(dim, steps_left);
}

}  // namespace pullback::internal
