// As in the kernels, the work is in float64 and a matrix that fails gives NaN throughout. A row is
// [batch, 1, columns], and an element [batch, 1, 1].
#include "ops/linalg/small_factorizations.h"

#include <limits>

#include "ops/rules.h"
#include "pullback/ops/math.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool IsSmall(const Call& call) {
  constexpr int64_t kLongestSide = 8;
  return call[0].dim(1).size() <= kLongestSide && ElementCount(call.operands.back().shape()) != 0;
}

Values RowsOf(Value matrices) {
  const Value wide = CastIfNeeded(matrices, kFloat64);
  Values rows;
  for (int64_t i = 0; i < matrices.dim(1).size(); ++i) rows.push_back(Narrow(wide, 1, i, 1));
  return rows;
}

Value At(Value row, int64_t column) { return Narrow(row, 2, column, 1); }
Value Both(Value so_far, Value condition) { return so_far.ok() ? so_far & condition : condition; }

// Gaussian elimination with partial pivoting, which takes the rows of `b` along.
struct Elimination {
  Elimination(Value matrices, Values given_b) : upper(RowsOf(matrices)), b(std::move(given_b)) {
    const auto n = std::ssize(upper);
    sign = ScalarLike(upper[0], 1);
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = j + 1; i < n; ++i) SwapIf(Abs(At(upper[i], 0)) > Abs(At(upper[j], 0)), i, j);
      const Value pivot = pivots.emplace_back(At(upper[j], 0));
      // Whatever is not finite ends up in a pivot.
      finite = Both(finite, Abs(pivot) < kInfinity);
      for (int64_t i = j + 1; i < n; ++i) {
        const Value factor = At(upper[i], 0) / Where(pivot == 0, 1, pivot);
        upper[i] = Narrow(upper[i], 2, 1, n - j - 1) - factor * Narrow(upper[j], 2, 1, n - j - 1);
        if (!b.empty()) b[i] = b[i] - factor * b[j];
      }
    }
  }

  void SwapIf(Value swaps, int64_t i, int64_t j) {
    sign = Where(swaps, -sign, sign);
    for (Values* rows : {&upper, &b}) {
      if (rows->empty()) continue;
      const Value first = (*rows)[i];
      (*rows)[i] = Where(swaps, (*rows)[j], first);
      (*rows)[j] = Where(swaps, first, (*rows)[j]);
    }
  }

  Values upper;  // Each row from its diagonal on.
  Values b;
  Values pivots;
  Value sign;
  Value finite;
};

// Row by row, in the order in which each needs only those before it.
Value Substitute(Values b, bool lower, Value finite,
                 absl::FunctionRef<Value(int64_t, int64_t)> element) {
  const auto n = std::ssize(b);
  const auto at = [&](int64_t step) { return lower ? step : n - 1 - step; };
  Value solvable = finite;
  for (int64_t i = 0; i < n; ++i) solvable = solvable & (element(i, i) != 0);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = at(step);
    for (int64_t done = 0; done < step; ++done) b[i] = b[i] - element(i, at(done)) * b[at(done)];
    b[i] = b[i] * Where(solvable, 1 / element(i, i), kNan);
  }
  return Concat(b, 1);
}

Value SolveTriangle(const Values& a, Values b, bool lower) {
  Value finite;
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      finite = Both(finite, Abs(lower ? At(a[i], j) : At(a[j], i)) < kInfinity);
    }
  }
  return Substitute(std::move(b), lower, finite, [&](int64_t i, int64_t j) { return At(a[i], j); });
}

Value SolveFull(Value a, Values b) {
  const Elimination lu(a, std::move(b));
  return Substitute(lu.b, false, lu.finite,
                    [&](int64_t i, int64_t j) { return At(lu.upper[i], j - i); });
}

}  // namespace

Values SmallCholesky(const Call& call) {
  if (!IsSmall(call)) return {};
  const Values a = RowsOf(call[0]);
  const auto n = std::ssize(a);
  Values l(n * n, Full(call.builder, TypeOf(At(a[0], 0)), 0));
  Value positive;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      Value rest = At(a[i], j);
      for (int64_t k = 0; k < j; ++k) rest = rest - l[i * n + k] * l[j * n + k];
      l[i * n + j] = i == j ? Sqrt(rest) : rest / l[j * n + j];
      if (i == j) positive = Both(positive, (rest > 0) & (rest < kInfinity));
    }
  }
  for (Value& element : l) element = Where(positive, element, kNan);
  return {CastIfNeeded(Reshape(Concat(l, 2), call[0].shape()), call[0].dtype())};
}

Values SmallSolve(const Call& call) {
  if (!IsSmall(call)) return {};
  const auto& triangle = call.attributes.Get<std::string>("triangle");
  const Value x = triangle == "none"
                      ? SolveFull(call[0], RowsOf(call[1]))
                      : SolveTriangle(RowsOf(call[0]), RowsOf(call[1]), triangle == "lower");
  return {CastIfNeeded(x, call[0].dtype())};
}

Values SmallDeterminant(const Call& call) {
  if (!IsSmall(call)) return {};
  const Elimination lu(call[0], {});
  Values results = {lu.sign, lu.sign, Value()};
  for (const Value pivot : lu.pivots) {
    results = {results[0] * pivot, results[1] * Sign(pivot), AddTerms(results[2], Log(Abs(pivot)))};
  }
  for (Value& result : results) {
    result =
        CastIfNeeded(Reshape(Where(lu.finite, result, kNan), {call[0].dim(0)}), call[0].dtype());
  }
  return results;
}

}  // namespace pullback::internal
