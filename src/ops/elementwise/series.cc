#include "ops/elementwise/series.h"

#include "ops/rules.h"

namespace pullback::internal {

Value AlternatingSeries(Value u, int terms, absl::FunctionRef<double(int)> coefficient) {
  Value sum = ScalarLike(u, coefficient(terms - 1));
  for (int j = terms - 2; j >= 0; --j) sum = coefficient(j) - u * sum;
  return sum;
}

Value StumpffSeries(int k, Value u) {
  return AlternatingSeries(u, u.dtype() == kFloat64 ? 12 : 8, [k](int j) {
    double factorial = 1;
    for (int i = 2; i <= 2 * j + k; ++i) factorial *= i;
    return 1 / factorial;
  });
}

}  // namespace pullback::internal
