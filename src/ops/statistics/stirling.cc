#include "ops/statistics/stirling.h"

#include <array>

#include "ops/elementwise/series.h"
#include "ops/rules.h"

namespace pullback::internal {

Value StirlingRest(Value x) {
  // |B₂ₖ| / (2k·(2k − 1)), for the Bernoulli numbers B.
  constexpr std::array kTerms = {1.0 / 12,   1.0 / 360,      1.0 / 1260, 1.0 / 1680,
                                 1.0 / 1188, 691.0 / 360360, 1.0 / 156,  3617.0 / 122400};
  const Value inverse = 1 / x;
  return inverse * AlternatingSeries(Square(inverse), x.dtype() == kFloat64 ? 8 : 4,
                                     [&](int k) { return kTerms[k]; });
}

}  // namespace pullback::internal
