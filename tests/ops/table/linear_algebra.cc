// A factorization is checked by multiplying it back, or against Cramer's rule for 3 x 3.
#include <cmath>

#include "ops/table/table.h"

namespace pullback::table {
namespace {

// The matrices under test are the draws plus 4 on the diagonal, which keeps them well conditioned.
Value Shifted(X x) {
  return x[0] + 4 * Leaf(x, "Eye", {{"size", x[0].dim(-1)}, {"dtype", x[0].dtype()}});
}
double Entry(A a, int64_t item, int64_t row, int64_t column) {
  return a[0](item, row % 3, column % 3) + (row % 3 == column % 3 ? 4 : 0);
}

double Cofactor(A a, int64_t item, int64_t r, int64_t c) {
  return Entry(a, item, r + 1, c + 1) * Entry(a, item, r + 2, c + 2) -
         Entry(a, item, r + 1, c + 2) * Entry(a, item, r + 2, c + 1);
}

// A cofactor is quadratic, so a central difference is exact.
double CofactorSlope(A a, I i) {
  const auto moved = [&](double step) {
    Array matrices = a[0];
    for (size_t k = 0; double& entry : matrices.values) entry += step * a[1].values[k++];
    return Cofactor({matrices}, i[0], i[1], i[2]);
  };
  return (moved(1) - moved(-1)) / 2;
}

double Det(A a, I i) {
  return Total(3, [&](int64_t k) { return Entry(a, i[0], 0, k) * Cofactor(a, i[0], 0, k); });
}
double InverseAt(A a, I i) { return Cofactor(a, i[0], i[2], i[1]) / Det(a, i); }
double Solved(A a, I i) {
  return Total(3, [&](int64_t k) { return InverseAt(a, {i[0], i[1], k}) * a[1](i[0], k, i[2]); });
}
double Symmetric(A a, I i) { return Entry(a, i[0], std::max(i[1], i[2]), std::min(i[1], i[2])); }

double CholeskyAt(A a, I i) {
  if (i[2] > i[1]) return 0;
  const double rest = Symmetric(a, i) - Total(i[2], [&](int64_t k) {
                        return CholeskyAt(a, {i[0], i[1], k}) * CholeskyAt(a, {i[0], i[2], k});
                      });
  return i[1] == i[2] ? std::sqrt(rest) : rest / CholeskyAt(a, {i[0], i[2], i[2]});
}

double BackSubstituted(A a, I i) {
  const double known = Total(2 - i[1], [&](int64_t k) {
    return Entry(a, i[0], i[1], 2 - k) * BackSubstituted(a, {i[0], 2 - k, i[2]});
  });
  return (a[1](i[0], i[1], i[2]) - known) / Entry(a, i[0], i[1], i[1]);
}

// V·Λ²·Vᵀ is the square of the matrix, and has a derivative through both results.
Value SquareFrom(Value values, Value vectors) {
  return MatMul(vectors * Unsqueeze(Square(values), 1), vectors, {.transpose_b = true});
}
double SymmetricSquared(A a, I i) {
  return Total(
      3, [&](int64_t k) { return Symmetric(a, {i[0], i[1], k}) * Symmetric(a, {i[0], k, i[2]}); });
}

}  // namespace

Rows LinearAlgebraRows() {
  const Draw a = {{2, 3, 3}, -1, 1};
  const Draw b = {{2, 3, 4}};
  return {
      {"Cholesky", {a}, [](X x) { return Cholesky(Shifted(x)); }, {2, 3, 3}, CholeskyAt},
      {"BatchCholesky",
       {a},
       [](X x) { return Apply("BatchCholesky", {Shifted(x)}); },
       {2, 3, 3},
       CholeskyAt},
      {"Solve", {a, {{3, 4}}}, [](X x) { return Solve(Shifted(x), x[1]); }, {2, 3, 4}, Solved},
      {"Solve_vector",
       {a, {{3, 1}}},
       [](X x) { return Solve(Shifted(x), Squeeze(x[1], 1)); },
       {2, 3},
       [](A v, I i) { return Solved(v, {i[0], i[1], 0}); }},
      {"BatchSolve",
       {a, b},
       [](X x) { return Apply("BatchSolve", {Shifted(x), x[1]}); },
       {2, 3, 4},
       Solved},
      {"TriangularSolve",
       {a, b},
       [](X x) { return TriangularSolve(Shifted(x), x[1], {.lower = false}); },
       {2, 3, 4},
       BackSubstituted},
      {"TriangularSolve_lower",
       {a, b},
       [](X x) { return MatMul(Tril(Shifted(x)), TriangularSolve(Shifted(x), x[1])); },
       {2, 3, 4},
       [](A v, I i) { return v[1].At(i); }},
      {"Inverse", {a}, [](X x) { return Inverse(Shifted(x)); }, {2, 3, 3}, InverseAt},
      {"Determinant", {a}, [](X x) { return Determinant(Shifted(x)); }, {2}, Det},
      {"BatchDeterminant",
       {a},
       [](X x) { return Apply("BatchDeterminant", {Shifted(x)}); },
       {2},
       Det},
      {"BatchCofactors",
       {a},
       [](X x) { return Apply("BatchCofactors", {Shifted(x)}); },
       {2, 3, 3},
       [](A v, I i) { return Cofactor(v, i[0], i[1], i[2]); }},
      {"BatchCofactorSlope",
       {a, a},
       [](X x) { return Apply("BatchCofactorSlope", {Shifted(x), x[1]}); },
       {2, 3, 3},
       CofactorSlope},
      {"LogDeterminant",
       {a},
       [](X x) {
         const auto [sign, log] = LogDeterminant(Reverse(Shifted(x), 1));
         return sign * log;
       },
       {2},
       [](A v, I i) { return -std::log(Det(v, i)); }},
      {"SymmetricEigen",
       {a},
       [](X x) {
         const auto [values, vectors] = SymmetricEigen(Shifted(x));
         return SquareFrom(values, vectors);
       },
       {2, 3, 3},
       SymmetricSquared},
      {"BatchSymmetricEigen",
       {a},
       [](X x) {
         const Values system = Apply("BatchSymmetricEigen", 2, {Shifted(x)});
         return SquareFrom(system[0], system[1]);
       },
       {2, 3, 3},
       SymmetricSquared},
  };
}

}  // namespace pullback::table
