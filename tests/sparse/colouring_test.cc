#include <random>

#include "support/seeds.h"
#include "support/testing.h"

namespace pullback {
namespace {

class SparseTransform : public GraphTest {
 protected:
  void ExpectLike(const SparseDerivative& sparse, Value dense) {
    const std::vector<Tensor> both = Compute(graph, {sparse.values, dense});
    EXPECT_TRUE(Near(Densified(sparse.pattern, both[0]), both[1].ToDoubles(), 1e-12));
  }
};

// All terms share the first variable.
Value Arrowhead(Value x) { return Sum(Square(Sin(x[{.start = 1}] * x[0]))); }

TEST_F(SparseTransform, AnArrowheadHessianTakesTwoDirections) {
  const Value x = Data(RandomTensor({30}, 1, kFloat64));
  ExpectLike(SparseHessian(Arrowhead(x), x), Hessian(Arrowhead(x), x));
  const Value many = Data(RandomTensor({20'001}, 1, kFloat64));
  const SparseDerivative sparse = SparseHessian(Arrowhead(many), many);
  EXPECT_EQ(sparse.directions, 2);
  EXPECT_EQ(sparse.pattern.row_indices.size(), 3 * 20'000 + 1);
}

TEST_F(SparseTransform, AVariableThatALoopSharesAddsOneDirection) {
  const Value x = Data(RandomTensor({200}, 1, kFloat64));
  const Value shared = x[0];
  const Value y =
      Scan({ZerosLike(shared)}, {x[{.start = 1}]}, [&](const Values& sum, const Values& row) {
        return ScanResult{{sum[0] + Sin(row[0] * shared)}};
      }).carries[0];
  const SparseDerivative sparse = SparseHessian(y, x);
  EXPECT_EQ(sparse.directions, 2);
  ExpectLike(sparse, Hessian(y, x));
}

TEST_F(SparseTransform, ADenseRowAndADenseColumnTakeBothModes) {
  const Value x = Data(RandomTensor({30}, 1, kFloat64));
  const Value y = Concat({Sin(x[{.start = 1}] * x[0]), Sum(Exp(x), {.keep_dims = true})}, 0);
  const SparseDerivative sparse = SparseJacobian(y, x);
  EXPECT_EQ(sparse.directions, 3);
  ExpectLike(sparse, Jacobian(y, x));
}

TEST_F(SparseTransform, WideBlocksBesideADenseColumnGoInReverse) {
  const Value x = Data(RandomTensor({401}, 1, kFloat64));
  const Value y = Sin(Sum(Square(Reshape(x[{.start = 1}], {20, 20})), {{1}}) * x[0]);
  const SparseDerivative sparse = SparseJacobian(y, x);
  EXPECT_EQ(sparse.directions, 2);
  ExpectLike(sparse, Jacobian(y, x));
}

TEST_F(SparseTransform, ALinearFunctionHasAnEmptyHessian) {
  const Value x = Vector({1, 2});
  const SparseDerivative sparse = SparseHessian(Sum(x), x);
  EXPECT_EQ(sparse.directions, 0);
  EXPECT_TRUE(Gives(sparse.values, {}));
}

TEST_F(SparseTransform, RandomPatternsWithHubsAgreeWithDenseMatrices) {
  for (const uint64_t seed : Seeds(6)) {
    graph = Graph();
    std::mt19937_64 random(seed);
    const Value x = Data(RandomTensor({90}, seed, kFloat64));
    const auto picked = [&](uint64_t hubs) {
      std::vector<int64_t> indices(200);
      for (int64_t& index : indices) {
        index = static_cast<int64_t>(random() % (random() % 2 == 0 ? hubs : 90));
      }
      return graph.Constant(indices);
    };
    const Value terms = Sin(x[picked(1 + seed % 3)] * x[picked(90)]);
    ExpectLike(SparseHessian(Sum(terms), x), Hessian(Sum(terms), x));
    const Value y = SegmentSum(terms, picked(1 + seed % 2), 90);
    ExpectLike(SparseJacobian(y, x), Jacobian(y, x));
  }
}

}  // namespace
}  // namespace pullback
