#include "support/testing.h"

namespace pullback {
namespace {

using Products = GraphTest;

// The sizes fall on both sides of the register tile, the panel and each way to split a product.
TEST_F(Products, EverySizeAndTranspositionMatchesEigen) {
  const std::vector<std::array<int64_t, 3>> sizes = {
      {1, 1, 1},     {1, 40, 1},   {1, 70, 300},   {300, 70, 1},  {5, 3, 2},     {7, 16, 17},
      {13, 300, 64}, {50, 33, 65}, {100, 64, 130}, {16, 3000, 9}, {1, 5000, 16}, {3, 520, 600}};
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const auto [rows, inner, columns] : sizes) {
      for (const int transposed : {0, 1, 2, 3}) {
        const MatMulOptions options = {transposed % 2 == 1, transposed / 2 == 1};
        const Value a = Data(RandomTensor(
            options.transpose_a ? Extents{inner, rows} : Extents{rows, inner}, 1, dtype));
        const Value b = Data(RandomTensor(
            options.transpose_b ? Extents{columns, inner} : Extents{inner, columns}, 2, dtype));
        const Value product = MatMul(a, b, options);
        EXPECT_TRUE(Gives(product, ComputePlainly(graph, {product})[0].ToDoubles(),
                          dtype == kFloat32 ? 2e-4 : 1e-12))
            << rows << " x " << inner << " x " << columns << ", transposition " << transposed;
        graph = Graph();
      }
    }
  }
}

}  // namespace
}  // namespace pullback
