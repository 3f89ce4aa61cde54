// Rectangular factorizations, functions of matrices and sparse matrices, against Gram-Schmidt, the
// normal equations, a series, or what undoes them.
#include "pullback/ops/decompositions.h"

#include <cmath>

#include "ops/table/table.h"
#include "pullback/ops/matrix_functions.h"
#include "pullback/ops/sparse_matrix.h"

namespace pullback::table {
namespace {

// The matrices under test are the draws plus 3 on the diagonal, which keeps them well conditioned.
Value Shifted(Value x) { return x + 3 * Triu(Tril(OnesLike(x))); }
double Entry(A a, int64_t item, int64_t i, int64_t j) {
  return a[0](item, i, j) + (i == j ? 3 : 0);
}
int64_t RowCount(A a) { return a[0].shape[1]; }

double QAt(A a, I i);
double RAt(A a, I i) {
  return Total(RowCount(a),
               [&](int64_t k) { return QAt(a, {i[0], k, i[1]}) * Entry(a, i[0], k, i[2]); });
}
double QAt(A a, I i) {
  const auto rest = [&](int64_t row) {
    return Entry(a, i[0], row, i[2]) -
           Total(i[2], [&](int64_t k) { return QAt(a, {i[0], row, k}) * RAt(a, {i[0], k, i[2]}); });
  };
  return rest(i[1]) / std::sqrt(Total(RowCount(a), [&](int64_t k) { return rest(k) * rest(k); }));
}

// Aᵀ·A.
double Gram(A a, int64_t item, int64_t i, int64_t j) {
  return Total(RowCount(a), [&](int64_t k) { return Entry(a, item, k, i) * Entry(a, item, k, j); });
}

// U·S³·Vᵀ is A·Aᵀ·A, and has a derivative through all three results.
Value CubeFrom(Value u, Value values, Value v) {
  return MatMul(u * Unsqueeze(values * Square(values), 1), v, {.transpose_b = true}) / 16;
}
double Cubed(A a, I i) {
  return Total(a[0].shape[2],
               [&](int64_t k) { return Entry(a, i[0], i[1], k) * Gram(a, i[0], k, i[2]) / 16; });
}

// (Aᵀ·A)⁻¹·Aᵀ, for two columns.
double PseudoInverseAt(A a, I i) {
  const int64_t other = 1 - i[1];
  const double mixed = Gram(a, i[0], 0, 1);
  return (Gram(a, i[0], other, other) * Entry(a, i[0], i[2], i[1]) -
          mixed * Entry(a, i[0], i[2], other)) /
         (Gram(a, i[0], 0, 0) * Gram(a, i[0], 1, 1) - mixed * mixed);
}

double ExpAt(A a, I i) {
  Numbers term = Collect(3, [&](int64_t k) { return k == i[2] ? 1 : 0; });
  double sum = 0;
  for (int power = 1; power < 40; ++power) {
    sum += term[i[1]];
    term = Collect(3, [&](int64_t row) {
      return Total(3, [&](int64_t k) { return a[0](i[0], row, k) * term[k] / power; });
    });
  }
  return sum;
}

Value Squared(Value x) { return MatMul(x, x); }

// Pulling back through the factorization and then through L·Lᵀ gives the cotangent again.
Value PullBackTwice(X x) {
  const Value l = Tril(Shifted(x[0]));
  const Value g = Apply("BatchCholeskyPullback", {l, x[1]});
  return Tril(MatMul(g + MatrixTranspose(g), l));
}

// [[v0, 0, v3], [v1, v2, 0], [0, 0, v4]].
const SparsityPattern kPattern = {3, 3, {0, 2, 3, 5}, {0, 1, 1, 0, 2}};
double SparseAt(A a, int64_t i, int64_t j) {
  constexpr std::array<int, 9> kPlaces = {0, -1, 3, 1, 2, -1, -1, -1, 4};
  return kPlaces[3 * i + j] < 0 ? 0 : a[0](kPlaces[3 * i + j]);
}
double SparseSolved(A a, I i) {
  const auto b = [&](int64_t row) { return i.size() == 1 ? a[1](row) : a[1](row, i.back()); };
  const double last = b(2) / a[0](4);
  const double first = (b(0) - a[0](3) * last) / a[0](0);
  return std::array{first, (b(1) - a[0](1) * first) / a[0](2), last}[i[0]];
}

Rows FactorizationRows() {
  const Draw tall = {{2, 3, 2}, -1, 1};
  const Draw wide = {{2, 2, 3}, -1, 1};
  const auto cube = [](X x) {
    const auto [u, values, v] = Svd(Shifted(x[0]));
    return CubeFrom(u, values, v);
  };
  return {
      {"Qr", {tall}, [](X x) { return Qr(Shifted(x[0])).q; }, {2, 3, 2}, QAt},
      {"Qr_wide", {wide}, [](X x) { return Qr(Shifted(x[0])).r; }, {2, 2, 3}, RAt},
      {"BatchQr",
       {tall},
       [](X x) { return Apply("BatchQr", 2, {Shifted(x[0])})[1]; },
       {2, 2, 2},
       RAt},
      {"Svd", {tall}, cube, {2, 3, 2}, Cubed},
      {"BatchSvd",
       {wide},
       [](X x) {
         const Values system = Apply("BatchSvd", 3, {Shifted(x[0])});
         return CubeFrom(system[0], system[1], system[2]);
       },
       {2, 2, 3},
       Cubed},
      {"PseudoInverse_wide",
       {tall},
       [](X x) { return MatrixTranspose(PseudoInverse(MatrixTranspose(Shifted(x[0])))); },
       {2, 2, 3},
       PseudoInverseAt},
      {"LeastSquares",
       {tall, {{3}}},
       [](X x) { return LeastSquares(Shifted(x[0]), x[1]); },
       {2, 2},
       [](A a, I i) {
         return Total(3, [&](int64_t k) { return PseudoInverseAt(a, {i[0], i[1], k}) * a[1](k); });
       }},
  };
}

Rows FunctionRows() {
  const Draw square = {{2, 3, 3}, -0.8, 0.8};
  const auto shifted = [](A a, I i) { return Entry(a, i[0], i[1], i[2]); };
  return {
      {"BatchCholeskyPullback",
       {square, square},
       PullBackTwice,
       {2, 3, 3},
       [](A a, I i) { return i[2] <= i[1] ? a[1].At(i) : 0; }},
      {"MatrixExp", {square}, [](X x) { return MatrixExp(x[0]); }, {2, 3, 3}, ExpAt},
      {"MatrixSqrt",
       {square},
       [](X x) { return MatrixSqrt(Squared(Shifted(x[0]))); },
       {2, 3, 3},
       shifted},
      {"MatrixLog",
       {square},
       [](X x) { return MatrixLog(MatrixExp(x[0])); },
       {2, 3, 3},
       [](A a, I i) { return a[0].At(i); }},
      {"BatchMatrixFunction",
       {square},
       [](X x) { return Apply("BatchMatrixFunction", {x[0]}, {{"function", std::string("exp")}}); },
       {2, 3, 3},
       ExpAt},
      {"BatchMatrixFunctionSlope",
       {square, square},
       [](X x) {
         const Value root = Shifted(x[0]);
         return Apply("BatchMatrixFunctionSlope",
                      {Squared(root), MatMul(root, x[1]) + MatMul(x[1], root)},
                      {{"function", std::string("sqrt")}});
       },
       {2, 3, 3},
       [](A a, I i) { return a[1].At(i); }},
  };
}

Rows SparseRows() {
  const Draw values = {{5}, 1, 2};
  const auto batch_solve = [](X x) {
    const auto indices = [&](std::initializer_list<int64_t> list) {
      return Unsqueeze(
          Leaf(x, "Constant", {{"value", std::make_shared<const Tensor>(Tensor::Vector(list))}}),
          0);
    };
    return Squeeze(Apply("BatchSparseSolve", {Unsqueeze(x[0], 0), indices({0, 1, 1, 0, 2}),
                                              indices({0, 0, 1, 2, 2}), Unsqueeze(x[1], 0)}),
                   0);
  };
  return {
      {"SparseMatMul",
       {values, {{3, 2}}},
       [](X x) { return SparseMatMul(kPattern, x[0], x[1]); },
       {3, 2},
       [](A a, I i) {
         return Total(3, [&](int64_t k) { return SparseAt(a, i[0], k) * a[1](k, i[1]); });
       }},
      {"SparseMatMul_transpose",
       {values, {{3}}},
       [](X x) { return SparseMatMul(kPattern, x[0], x[1], {.transpose = true}); },
       {3},
       [](A a, I i) {
         return Total(3, [&](int64_t k) { return SparseAt(a, k, i[0]) * a[1](k); });
       }},
      {"SparseSolve",
       {values, {{3}}},
       [](X x) { return SparseSolve(kPattern, x[0], x[1]); },
       {3},
       SparseSolved},
      {"BatchSparseSolve", {values, {{3, 2}}}, batch_solve, {3, 2}, SparseSolved},
  };
}

}  // namespace

Rows DecompositionRows() { return Concatenated({FactorizationRows, FunctionRows, SparseRows}); }

}  // namespace pullback::table
