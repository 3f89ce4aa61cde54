// As in the kernels, the work is in float64 and a matrix that fails gives NaN throughout. A row is
// [batch, 1, columns], and an element [batch, 1, 1].
#include "ops/linalg/small_factorizations.h"

#include <limits>
#include <numeric>

#include "ops/hopes.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Values RowsOf(Value matrices) {
  const Value wide = CastIfNeeded(matrices, kFloat64);
  Values rows;
  for (int64_t i = 0; i < matrices.dim(1).size(); ++i) rows.push_back(Narrow(wide, 1, i, 1));
  return rows;
}

Value At(Value row, int64_t column) { return Narrow(row, 2, column, 1); }
Value Both(Value so_far, Value condition) { return so_far.ok() ? so_far & condition : condition; }

void SwapIf(Value swaps, Value& a, Value& b) {
  std::tie(a, b) = std::pair(Where(swaps, b, a), Where(swaps, a, b));
}

// Gaussian elimination with partial pivoting.
struct Elimination {
  // Rows i and j may change places, or else row i loses a multiple of row j.
  struct Step {
    int64_t i;
    int64_t j;
    Value swaps;
    Value factor = {};
  };

  explicit Elimination(Value matrices) : upper(RowsOf(matrices)) {
    const auto n = std::ssize(upper);
    sign = ScalarLike(upper[0], 1);
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = j + 1; i < n; ++i) {
        const Value swaps = Abs(At(upper[i], 0)) > Abs(At(upper[j], 0));
        sign = Where(swaps, -sign, sign);
        SwapIf(swaps, upper[i], upper[j]);
        steps.push_back({i, j, swaps});
      }
      const Value pivot = pivots.emplace_back(At(upper[j], 0));
      // Whatever is not finite ends up in a pivot.
      finite = Both(finite, Abs(pivot) < kInfinity);
      for (int64_t i = j + 1; i < n; ++i) {
        const Value factor = At(upper[i], 0) / Usually(pivot != 0, pivot, 1);
        upper[i] = Narrow(upper[i], 2, 1, n - j - 1) - factor * Narrow(upper[j], 2, 1, n - j - 1);
        steps.push_back({i, j, {}, factor});
      }
    }
  }

  // The same steps on other rows, or their transpose.
  Values Repeated(Values b, bool transposed) const {
    for (size_t k = 0; k < steps.size(); ++k) {
      auto [i, j, swaps, factor] = steps[transposed ? steps.size() - 1 - k : k];
      if (transposed) std::swap(i, j);
      if (swaps.ok()) {
        SwapIf(swaps, b[i], b[j]);
      } else {
        b[i] = b[i] - factor * b[j];
      }
    }
    return b;
  }

  Values upper;  // Each row from its diagonal on.
  std::vector<Step> steps;
  Values pivots;
  Value sign;
  Value finite;
};

// Row by row, in the order in which each needs only those before it.
Values Substitute(Values b, bool lower, Value finite,
                  absl::FunctionRef<Value(int64_t, int64_t)> element) {
  const auto n = std::ssize(b);
  const auto at = [&](int64_t step) { return lower ? step : n - 1 - step; };
  Value solvable = finite;
  for (int64_t i = 0; i < n; ++i) solvable = solvable & (element(i, i) != 0);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = at(step);
    for (int64_t done = 0; done < step; ++done) b[i] = b[i] - element(i, at(done)) * b[at(done)];
    b[i] = b[i] * Usually(solvable, 1 / element(i, i), kNan);
  }
  return b;
}

Values SolveTriangle(const Values& a, Values b, bool lower) {
  Value finite;
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      finite = Both(finite, Abs(lower ? At(a[i], j) : At(a[j], i)) < kInfinity);
    }
  }
  return Substitute(std::move(b), lower, finite, [&](int64_t i, int64_t j) { return At(a[i], j); });
}

// A gradient solves with the transpose, and so shares the elimination of the matrix itself.
Values SolveFull(Value a, Values b) {
  const bool transposed = IsMatrixTranspose(a);
  const Elimination lu(transposed ? OperandOf(a) : a);
  const auto element = [&](int64_t i, int64_t j) {
    return At(lu.upper[std::min(i, j)], std::abs(j - i));
  };
  return transposed ? lu.Repeated(Substitute(std::move(b), true, lu.finite, element), true)
                    : Substitute(lu.Repeated(std::move(b), false), false, lu.finite, element);
}

Ints Without(Ints list, int64_t position) {
  list.erase(list.begin() + position);
  return list;
}

// The determinant of some rows and columns, by expansion along the first.
Value Minor(const Values& rows, const Ints& kept, const Ints& columns) {
  if (columns.empty()) return Full(*rows[0].builder(), TypeOf(At(rows[0], 0)), 1);
  Value sum;
  for (int64_t k = 0; k < std::ssize(columns); ++k) {
    const Value term =
        At(rows[kept[0]], columns[k]) * Minor(rows, Without(kept, 0), Without(columns, k));
    sum = AddTerms(sum, k % 2 == 0 ? term : -term);
  }
  return sum;
}

}  // namespace

bool IsSmall(const Call& call) {
  return call[0].dim(1).size() <= kLongestSmallSide &&
         ElementCount(call.operands.back().shape()) != 0;
}

bool IsMatrixTranspose(Value matrices) {
  return Is(matrices, Primitive::kTranspose) &&
         PermutationOf(NodeOf(matrices).attributes, matrices.shape()) == Ints{0, 2, 1};
}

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
  for (Value& element : l) element = Usually(positive, element, kNan);
  return {CastIfNeeded(Reshape(Concat(l, 2), call[0].shape()), call[0].dtype())};
}

Values SmallSolve(const Call& call) {
  if (!IsSmall(call)) return {};
  const auto& triangle = call.attributes.Get<std::string>("triangle");
  const Values x = triangle == "none"
                       ? SolveFull(call[0], RowsOf(call[1]))
                       : SolveTriangle(RowsOf(call[0]), RowsOf(call[1]), triangle == "lower");
  return {CastIfNeeded(Concat(x, 1), call[0].dtype())};
}

Values SmallCofactors(const Call& call) {
  // Larger minors would cancel more than an elimination does.
  constexpr int64_t kLongestSide = 3;
  if (!IsSmall(call) || call[0].dim(1).size() > kLongestSide) return {};
  const Values a = RowsOf(call[0]);
  Ints all(a.size());
  std::iota(all.begin(), all.end(), 0);
  Value finite;
  Values cofactors;
  for (const int64_t i : all) {
    for (const int64_t j : all) {
      finite = Both(finite, Abs(At(a[i], j)) < kInfinity);
      const Value minor = Minor(a, Without(all, i), Without(all, j));
      cofactors.push_back((i + j) % 2 == 0 ? minor : -minor);
    }
  }
  for (Value& element : cofactors) element = Usually(finite, element, kNan);
  return {CastIfNeeded(Reshape(Concat(cofactors, 2), call[0].shape()), call[0].dtype())};
}

Values SmallDeterminant(const Call& call) {
  if (!IsSmall(call)) return {};
  const Elimination lu(call[0]);
  Values results = {lu.sign, lu.sign, Value()};
  for (const Value pivot : lu.pivots) {
    results = {results[0] * pivot, results[1] * Sign(pivot), AddTerms(results[2], Log(Abs(pivot)))};
  }
  for (Value& result : results) {
    result =
        CastIfNeeded(Reshape(Usually(lu.finite, result, kNan), {call[0].dim(0)}), call[0].dtype());
  }
  return results;
}

}  // namespace pullback::internal
