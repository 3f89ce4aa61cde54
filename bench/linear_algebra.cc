// Each program has a counterpart in peers/linear_algebra.py.
#include <pullback/ops/decompositions.h>
#include <pullback/ops/matrix_functions.h>
#include <pullback/ops/sparse_matrix.h>

#include <cmath>

#include "problem.h"

namespace pullback::bench {
namespace {

Values GaussianProcess(Problem& p) {
  constexpr int64_t kPoints = 1000;
  const Value theta = p.Input("theta", {3}, 0.5, 1);
  const Value x = p.Input("x", {kPoints}, -5, 5);
  const Value y = p.Input("y", {kPoints});
  const auto [amplitude, length, noise] = Unstack<3>(theta);
  const Value covariance =
      amplitude * Exp(-0.5 * Square((Unsqueeze(x, 1) - Unsqueeze(x, 0)) / length)) +
      noise * p.graph.Eye(kPoints, kFloat64);
  const Value l = Cholesky(covariance);
  return WithGradient(0.5 * Sum(Square(TriangularSolve(l, y))) + Sum(Log(Diagonal(l))), {theta});
}

constexpr int kSparseSide = 100'000;
constexpr int kNonzerosPerColumn = 10;
constexpr int kNonzeros = kSparseSide * kNonzerosPerColumn;

Values SparseProduct(Problem& p) {
  constexpr int kBand = kSparseSide / kNonzerosPerColumn;
  SparsityPattern pattern = {kSparseSide, kSparseSide, {0}};
  for (uint32_t k = 0; k < kNonzeros; ++k) {
    pattern.row_indices.push_back(
        static_cast<int>(k % kNonzerosPerColumn * kBand + (k * k * 2654435761U >> 8) % kBand));
    if ((k + 1) % kNonzerosPerColumn == 0) pattern.column_starts.push_back(static_cast<int>(k + 1));
  }
  const Value values = p.Input("values", {kNonzeros});
  const Value x = p.Input("x", {kSparseSide});
  return WithGradient(Sum(Square(SparseMatMul(pattern, values, x))), {values, x});
}

Values SegmentProduct(Problem& p) {
  const Value values = p.Input("values", {kNonzeros});
  const Value x = p.Input("x", {kSparseSide});
  const Value rows = p.Indices("rows", {kNonzeros}, kSparseSide);
  const Value columns = p.Indices("columns", {kNonzeros}, kSparseSide);
  return WithGradient(Sum(Square(SegmentSum(values * Gather(x, columns), rows, kSparseSide))),
                      {values, x});
}

// Each is a function of a well conditioned matrix a and of a matrix w, whose elements are summed.
// None depends on the signs that a factorization chooses.
struct Factorization {
  const char* name;
  Value (*terms)(Value a, Value w);
};

Value Weighted(Value vectors, Value w) { return Square(vectors) * w; }

constexpr std::array<Factorization, 9> kFactorizations = {{
    {"cholesky", [](Value a, Value w) { return Cholesky(a) * w; }},
    {"triangular_solve", [](Value a, Value w) { return Square(TriangularSolve(a, w)); }},
    {"solve", [](Value a, Value w) { return Square(Solve(a, Select(w, 0, 0))); }},
    {"inverse", [](Value a, Value w) { return Inverse(a) * w; }},
    {"log_determinant", [](Value a, Value) { return LogDeterminant(a).log; }},
    {"qr",
     [](Value a, Value w) {
       const auto [q, r] = Qr(a);
       return Weighted(q, w) + Weighted(r, w);
     }},
    {"eigen",
     [](Value a, Value w) {
       const auto [values, vectors] = SymmetricEigen(a);
       return Weighted(vectors, w) * values;
     }},
    {"svd",
     [](Value a, Value w) {
       const auto [u, values, v] = Svd(a);
       return (Weighted(u, w) + Weighted(v, w)) * values;
     }},
    {"exp", [](Value a, Value w) { return MatrixExp(a) * w; }},
}};

template <size_t kIndex, int64_t kSide>
Values Factorized(Problem& p) {
  const Value x = p.Input("x", {kSide, kSide}, -1 / std::sqrt(kSide), 1 / std::sqrt(kSide));
  const Value w = p.Input("w", {kSide, kSide});
  return WithGradient(Sum(kFactorizations[kIndex].terms(x + 3 * p.graph.Eye(kSide, kFloat64), w)),
                      {x});
}

}  // namespace

void RegisterLinearAlgebra(const Settings& settings) {
  const auto add = [&](const std::string& name, Values (*build)(Problem&)) {
    RegisterProblem(settings, "solvers/" + name, Through::kRunInto, build);
  };
  add("gaussian_process", GaussianProcess);
  add("sparse_product", SparseProduct);
  add("segment_product", SegmentProduct);
  const auto add_sizes = [&]<size_t kIndex>() {
    const std::string name = kFactorizations[kIndex].name;
    add(name + "_8", Factorized<kIndex, 8>);
    add(name + "_64", Factorized<kIndex, 64>);
    add(name + "_1000", Factorized<kIndex, 1000>);
  };
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    (add_sizes.template operator()<kIndices>(), ...);
  }(std::make_index_sequence<kFactorizations.size()>());
}

}  // namespace pullback::bench
