#include "pullback/eigen.h"
#include "support/testing.h"

namespace pullback {
namespace {

TEST(Tensor, CopiesAStridedViewDensely) {
  const std::vector<float> memory = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(ToString(Tensor(TensorView(&memory[2], {3, 2}, {-1, 3}))),
            "float32[3, 2] [[2, 5], [1, 4], [0, 3]]");
}

TEST(Tensor, CopiesABatchOfTransposedMatricesOfAnyWidth) {
  for (const DType dtype : {kUint8, kFloat16, kFloat32, kFloat64}) {
    const Tensor source = RandomTensor({2, 33, 70}, 1, dtype, 0, 100);
    const Numbers given = source.ToDoubles();
    Numbers expected;
    for (int i = 0; i < 2 * 70 * 33; ++i) {
      expected.push_back(given[i / (70 * 33) * 70 * 33 + i % 33 * 70 + i / 33 % 70]);
    }
    EXPECT_EQ(Tensor(TensorView(dtype, source.data(), {2, 70, 33}, {33 * 70, 1, 70})).ToDoubles(),
              expected);
  }
}

TEST(Tensor, CopiesAreIndependent) {
  const Tensor original = Tensor::Vector({1.0, 2.0});
  Tensor copy = original;
  copy.values<double>()[0] = 9;
  EXPECT_TRUE(Near(original, {1, 2}));
  EXPECT_TRUE(original.values<float>().empty());
}

TEST(Tensor, LongAxesPrintAbridged) {
  EXPECT_EQ(ToString(Tensor(kInt32, {2000})), "int32[2000] [0, 0, 0, ..., 0, 0, 0]");
}

TEST(TensorView, KnowsWhenARangeDoesNotFillItsShape) {
  const std::vector<float> five(5);
  EXPECT_THAT(TensorView(five, {2, 3}).Validate(),
              FailsWith("[2, 3] has 6 elements, but the data has 5"));
  EXPECT_THAT(TensorView(five.data(), {-5}).Validate(), FailsWith("negative"));
}

TEST(EigenViews, BindMatricesAndBlocksInPlace) {
  Graph graph;
  const Value a = graph.Input("a", kFloat64, {2, 3});
  const Value x = graph.Input("x", kFloat64, {3});
  const Program program = Ok(Compile(graph, {MatMul(a, x)}));
  const Eigen::MatrixXd matrix = Eigen::MatrixXd::Random(4, 4);
  const Eigen::Vector3d vector(1, 2, 3);
  Eigen::Matrix2d result = Eigen::Matrix2d::Zero();
  Ok(program.RunInto({{a, ViewOf(matrix.block(1, 1, 2, 3))}, {x, ViewOf(vector)}},
                     {ViewOf(result.row(1))}));
  EXPECT_TRUE(result.row(1).transpose().isApprox(matrix.block(1, 1, 2, 3) * vector));
  EXPECT_TRUE(result.row(0).isZero());
}

}  // namespace
}  // namespace pullback
