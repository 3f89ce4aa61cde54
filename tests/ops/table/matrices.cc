#include "ops/table/table.h"

namespace pullback::table {
namespace {

// For [..., m, 4] times [..., 4, n].
double Product(A a, I i) {
  return Total(4, [&](int64_t k) {
    Extents left = i;
    Extents right = i;
    left.back() = right[i.size() - 2] = k;
    return a[0].At(left) * a[1].At(right);
  });
}

Value Multiply(X x) { return MatMul(x[0], x[1]); }

auto Contract(const char* equation) {
  return [equation](X x) { return Einsum(equation, x); };
}

// The third input masks the one that `masked` names.
Row MaskedProduct(const std::string& variant, int64_t rows, int masked, const Extents& mask) {
  return {"MaskedMatMul_" + variant,
          {{{rows, 4}}, {{4, 5}}, Bools(mask)},
          [masked](X x) {
            Values operands = x;
            operands[masked] = Where(x[2], x[masked], 0);
            return Leaf(x, "MaskedMatMul", {{"masked", masked}}, operands);
          },
          {rows, 5},
          [masked](A a, I i) {
            return Total(4, [&](int64_t k) {
              return a[0](i[0], k) * a[1](k, i[1]) * (masked == 0 ? a[2](i[0], k) : a[2](k, i[1]));
            });
          }};
}

}  // namespace

Rows MatrixRows() {
  return {
      MaskedProduct("term_by_term", 3, 0, {3, 4}),
      MaskedProduct("by_rows", 3, 1, {4, 1}),
      MaskedProduct("large_left", 53, 0, {53, 4}),
      MaskedProduct("large_right", 53, 1, {4, 5}),
      {"MatMul", {{{3, 4}}, {{4, 5}}}, Multiply, {3, 5}, Product},
      {"MatMul_int32",
       {{{3, 4}, -9, 9, kInt32}, {{4, 5}, -9, 9, kInt32}},
       Multiply,
       {3, 5},
       Product},
      {"MatMul_by_one_matrix", {{{2, 3, 4}}, {{4, 5}}}, Multiply, {2, 3, 5}, Product},
      {"MatMul_broadcast", {{{2, 1, 3, 4}}, {{6, 4, 5}}}, Multiply, {2, 6, 3, 5}, Product},
      {"MatMul_transposed",
       {{{4, 3}}, {{5, 4}}},
       [](X x) { return MatMul(x[0], x[1], {.transpose_a = true, .transpose_b = true}); },
       {3, 5},
       [](A a, I i) { return Total(4, [&](int64_t k) { return a[0](k, i[0]) * a[1](i[1], k); }); }},
      {"MatMul_vector_right",
       {{{3, 4}}, {{4}}},
       Multiply,
       {3},
       [](A a, I i) { return Total(4, [&](int64_t k) { return a[0](i[0], k) * a[1](k); }); }},
      {"MatMul_vector_left",
       {{{4}}, {{2, 4, 3}}},
       Multiply,
       {2, 3},
       [](A a, I i) { return Total(4, [&](int64_t k) { return a[0](k) * a[1](i[0], k, i[1]); }); }},
      {"BatchMatMul",
       {{{2, 3, 4}}, {{2, 4, 5}}},
       [](X x) { return Apply("BatchMatMul", {x[0], x[1]}); },
       {2, 3, 5},
       Product},
      {"Einsum", {{{2, 3, 4}}, {{2, 4, 5}}}, Contract("bij,bjk->bik"), {2, 3, 5}, Product},
      {"Einsum_implicit_with_ellipsis",
       {{{2, 3, 4}}, {{4, 5}}},
       Contract("...ij, ...jk"),
       {2, 3, 5},
       Product},
      {"Einsum_diagonal",
       {{{3, 2, 3}}},
       Contract("iji->j"),
       {2},
       [](A a, I i) { return Total(3, [&](int64_t k) { return a[0](k, i[0], k); }); }},
      {"Einsum_three",
       {{{2}}, {{2, 3}}, {{4}}},
       Contract("i,ij,k->kj"),
       {4, 3},
       [](A a, I i) {
         return Total(2, [&](int64_t k) { return a[0](k) * a[1](k, i[1]) * a[2](i[0]); });
       }},
      {"MatrixTranspose",
       {{{2, 3, 4}}},
       [](X x) { return MatrixTranspose(x[0]); },
       {2, 4, 3},
       [](A a, I i) { return a[0](i[0], i[2], i[1]); }},
      {"AddLowRank",
       {{{3, 5}}, {{3, 4}}, {{2, 4}}, {{5, 2}}},
       [](X x) { return Apply("AddLowRank", {x[0], x[1], x[2], x[3]}, {{"scale", 0.5}}); },
       {3, 5},
       [](A a, I i) {
         return a[0].At(i) + 0.5 * Total(8, [&](int64_t k) {
                               return a[1](i[0], k % 4) * a[2](k / 4, k % 4) * a[3](i[1], k / 4);
                             });
       }},
      {"Tril",
       {{{2, 3, 4}}},
       [](X x) { return Tril(x[0], 1); },
       {2, 3, 4},
       [](A a, I i) { return i[2] <= i[1] + 1 ? a[0].At(i) : 0; }},
      {"Triu",
       {{{4, 4}}},
       [](X x) { return Triu(x[0]); },
       {4, 4},
       [](A a, I i) { return i[1] >= i[0] ? a[0].At(i) : 0; }},
      {"Diagonal",
       {{{2, 4, 5}}},
       [](X x) { return Diagonal(x[0], -1); },
       {2, 3},
       [](A a, I i) { return a[0](i[0], i[1] + 1, i[1]); }},
      {"DiagonalMatrix",
       {{{2, 3}}},
       [](X x) { return DiagonalMatrix(x[0]); },
       {2, 3, 3},
       [](A a, I i) { return i[1] == i[2] ? a[0](i[0], i[1]) : 0; }},
      {"Trace",
       {{{2, 3, 3}}},
       [](X x) { return Trace(x[0]); },
       {2},
       [](A a, I i) { return Total(3, [&](int64_t k) { return a[0](i[0], k, k); }); }},
  };
}

}  // namespace pullback::table
