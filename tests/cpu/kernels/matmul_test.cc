#include "cpu/kernels/products.h"
#include "support/plans.h"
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

class LargeProducts : public GraphTest {
 protected:
  using Sizes = std::array<int64_t, 3>;

  static Tensor Matrix(int64_t rows, int64_t columns, bool transposed, DType values) {
    const Extents shape = transposed ? Extents{columns, rows} : Extents{rows, columns};
    return RandomTensor(shape, rows + 1000 * columns).Cast(values).Cast(kFloat32);
  }

  Value Stored(const Tensor& tensor, DType dtype) {
    const Value weight = graph.Parameter("w", tensor);
    Ok(graph.state().StoreAs("w", dtype));
    return weight;
  }

  Tensor Mixed(Value product, int threads = 0) {
    return Compute(graph, {product}, {}, {.threads = threads, .mixed_precision = true})[0];
  }
};

// One row, a few, tiles of columns and tiles of rows, all with ragged ends.
TEST_F(LargeProducts, ReadWeightsOf16BitsExactly) {
  for (int turn = 0; const auto [rows, inner, columns] : std::vector<Sizes>{{1, 131, 133},
                                                                            {7, 259, 70},
                                                                            {19, 131, 263},
                                                                            {101, 259, 67},
                                                                            {133, 131, 1},
                                                                            {133, 131, 6}}) {
    for (const int transposed : {0, 1, 2, 3}) {
      const MatMulOptions options = {transposed % 2 == 1, transposed / 2 == 1};
      const DType dtype = (transposed + turn) % 2 == 0 ? kBFloat16 : kFloat16;
      const Tensor a = Matrix(rows, inner, options.transpose_a, rows > 128 ? dtype : kFloat32);
      const Tensor b = Matrix(inner, columns, options.transpose_b, rows > 128 ? kFloat32 : dtype);
      const Value product = rows > 128 ? MatMul(Stored(a, dtype), Data(b), options)
                                       : MatMul(Data(a), Stored(b, dtype), options);
      EXPECT_TRUE(Gives(product, ComputePlainly(graph, {product})[0].ToDoubles(), 2e-5))
          << rows << " x " << inner << " x " << columns << ", transposition " << transposed;
      EXPECT_EQ(Count(Ok(Ok(Compile(graph, {product})).Summarize()), "Cast"), 0);
      graph = Graph();
    }
    ++turn;
  }
}

TEST_F(LargeProducts, WidenEveryFloat16) {
  Tensor all(kFloat16, {1, 1 << 16});
  for (uint16_t bits = 0; Float16 & number : all.values<Float16>()) number.bits = bits++;
  Tensor padded(kFloat32, {2, 1 << 16});
  std::ranges::copy(all.Cast(kFloat32).ToDoubles(), padded.values<float>().begin());
  EXPECT_TRUE(Gives(MatMul(Vector({1, 1}), Stored(padded, kFloat16)), all.ToDoubles(), 0));
}

TEST_F(LargeProducts, TurnAFloat32OperandOnTheWay) {
  for (const auto [rows, inner, columns] : std::vector<Sizes>{{5, 517, 521}, {37, 517, 521}}) {
    const Value product = MatMul(Data(Matrix(rows, inner, false, kFloat32)),
                                 Data(Matrix(inner, columns, true, kFloat32)), {false, true});
    EXPECT_TRUE(Gives(product, ComputePlainly(graph, {product})[0].ToDoubles(), 1e-4)) << rows;
    EXPECT_EQ(Count(Ok(Ok(Compile(graph, {product})).Summarize()), "Copy"), 0);
  }
}

TEST_F(LargeProducts, AreMadeInTheLayoutThatIsNeeded) {
  const Value product =
      MatMul(Data(RandomTensor({3, 301}, 1)), Data(RandomTensor({3, 451}, 2)), {true});
  const Value sum = Data(RandomTensor({451, 301}, 3)) + MatrixTranspose(product * 2);
  EXPECT_TRUE(Gives(sum, ComputePlainly(graph, {sum})[0].ToDoubles()));
  EXPECT_EQ(Count(Ok(Ok(Compile(graph, {sum})).Summarize()), "Copy"), 0);
}

TEST_F(LargeProducts, InMixedPrecisionRoundTheirFactorsAndNothingElse) {
  const bool rounds = internal::MultipliesPairs(internal::AvailableInstructionSets()[0]);
  const auto factor = [&](Value x) { return rounds ? Cast(Cast(x, kBFloat16), kFloat32) : x; };
  const auto expect_rounded = [&](Value a, Value b, const MatMulOptions& options) {
    const Value product = MatMul(a, b, options);
    const Tensor expected = Compute(graph, {MatMul(factor(a), factor(b), options)})[0];
    EXPECT_TRUE(Near(Mixed(product), expected.ToDoubles(), 1e-4)) << a.shape() << b.shape();
    EXPECT_TRUE(SameBits({Mixed(product)}, {Mixed(product, 1)}));
    graph = Graph();
  };
  for (const auto [rows, inner, columns] : std::vector<Sizes>{{35, 531, 301}, {301, 259, 67}}) {
    for (const DType dtype : {kFloat32, kBFloat16, kFloat16}) {
      for (const int transposed : {0, 1, 2, 3}) {
        const MatMulOptions options = {transposed % 2 == 1, transposed / 2 == 1};
        const Value a = Data(Matrix(rows, inner, options.transpose_a, kFloat32));
        expect_rounded(a, Stored(Matrix(inner, columns, options.transpose_b, dtype), dtype),
                       options);
      }
    }
  }
  for (const int64_t batch : {2, 8}) {
    const Value a = Data(RandomTensor({batch, 170, 165}, 1));
    expect_rounded(a, Data(RandomTensor({batch, 161, 165}, 2)), {.transpose_b = true});
  }
  const Value small = MatMul(Data(RandomTensor({40, 40}, 1)), Data(RandomTensor({40, 40}, 2)));
  EXPECT_TRUE(SameBits({Mixed(small)}, Compute(graph, {small})));
}

}  // namespace
}  // namespace pullback
