#include <cmath>

#include "pullback/eigen.h"
#include "support/testing.h"

namespace pullback {
namespace {

class Transform : public GraphTest {
 protected:
  std::vector<Tensor> Train(const Values& outputs) {
    graph.state().set_step(0);
    return Compute(graph, outputs, {}, {.training = true});
  }

  int64_t PlannedBytes(const Values& outputs) {
    return Ok(Ok(Compile(graph, outputs, {.training = true})).Summarize()).arena_bytes;
  }
};

Value Rosenbrock(Value x) {
  const Value head = Slice(x, {.stop = -1});
  return Sum(100 * Square(Slice(x, {.start = 1}) - Square(head)) + Square(1 - head));
}

TEST_F(Transform, VmapGivesPerExampleGradients) {
  const Value w = Vector({1, 2});
  const Value gradients =
      Vmap(Data({3, 2}, {1, 0, 0, 1, 1, 1}), [&](Value x) { return Grad(Square(Dot(w, x)), w); });
  EXPECT_TRUE(Gives(gradients, {2, 0, 0, 4, 6, 6}));
}

TEST_F(Transform, VmapsNest) {
  const Value b = Vector({10, 20, 30});
  const Value outer =
      Vmap(Vector({1, 2}), [&](Value x) { return Vmap(b, [&](Value y) { return x * y; }); });
  EXPECT_TRUE(Gives(outer, {10, 20, 30, 20, 40, 60}));
}

TEST_F(Transform, VmapOfNoExamplesIsEmpty) {
  EXPECT_EQ(Compute(graph, {Vmap(Data({0, 3}, {}), [](Value x) { return Softmax(x); })})[0].shape(),
            Extents({0, 3}));
}

TEST_F(Transform, VmapRefusesUnequalBatches) {
  const Values results =
      Vmap({Vector({1, 2}), Vector({1, 2, 3})}, [](const Values& x) { return Values{x[0], x[1]}; });
  EXPECT_EQ(results.size(), 2);
  EXPECT_THAT(graph.status(), FailsWith("Vmap: the first axes differ: [2] and [3]"));
}

TEST_F(Transform, VmapKeepsStatedDerivatives) {
  const Value x = Vector({0, 0});
  EXPECT_TRUE(Gives(Grad(Sum(Vmap(x, [](Value e) { return Softplus(e) + StopGradient(e); })), x),
                    {0.5, 0.5}));
}

TEST_F(Transform, VmapNeverRunsABranchForAnExampleThatDoesNotTakeIt) {
  const Value table = Vector({5, 6});
  const Value picked = Vmap(Vector({1, 99, 0}, kInt64), [&](Value index) {
    return Cond(
        index < 2, [&] { return Values{Gather(table, index)}; },
        [&] { return Values{Sum(table)}; })[0];
  });
  EXPECT_TRUE(Gives(picked, {6, 11, 5}));
}

TEST_F(Transform, EachExampleDrawsApartAndItsGradientUsesTheSameMask) {
  const Values results = Vmap(Values{Data({2, 64}, Numbers(128, 1))}, [&](const Values& x) {
    const Value y = While(
        {x[0], Sum(x[0])}, [](const Values& now) { return now[1] < 66; },
        [](const Values& now) { return Values{Dropout(now[0], {.rate = 0.25}), now[1] + 1}; },
        {.max_iterations = 3})[0];
    return Values{y, Grad(Sum(y), x[0])};
  });
  const std::vector<Tensor> values = Train(results);
  const Numbers kept = values[0].ToDoubles();
  EXPECT_NE(Numbers(kept.begin(), kept.begin() + 64), Numbers(kept.begin() + 64, kept.end()));
  EXPECT_TRUE(Near(values[1], kept));
  graph.state().set_step(0);
  EXPECT_TRUE(Near(ComputePlainly(graph, results, {}, true)[0], kept));
}

TEST_F(Transform, AJacobianUsesTheMaskOfItsFunction) {
  const Value x = Vector(Numbers(40, 1));
  const Value y = Dropout(x);
  const std::vector<Tensor> values = Train({y, Diagonal(Jacobian(y, x))});
  EXPECT_TRUE(Near(values[1], values[0].ToDoubles()));
}

TEST_F(Transform, ALoopRefusesTheDrawsOfAnOpOutsideIt) {
  const Value x = Vector({1, 2});
  const Value y = Dropout(x);
  Scan({}, {graph.Eye(2)}, [&](const Values&, const Values& rows) {
    return ScanResult{{}, {Grad(y, x, {.upstream = rows[0]})}};
  });
  EXPECT_THAT(graph.status(), FailsWith("the draws of a random op outside the loop"));
}

TEST_F(Transform, HessianAndItsProductWithAVector) {
  const Value x = Vector({-1.2, 1}, kFloat64);
  EXPECT_TRUE(Gives(Hessian(Rosenbrock(x), x), {1330, 480, 480, 200}));
  EXPECT_TRUE(Gives(HessianVectorProduct(Rosenbrock(x), x, Vector({1, -1}, kFloat64)), {850, 280}));
  EXPECT_TRUE(Gives(Hessian(Sum(x), x), {0, 0, 0, 0}));
}

TEST_F(Transform, JacobianWorksWithNamedDimensions) {
  const Value x = graph.Input("x", kFloat32, {"n"});
  const std::vector<float> data = {1, 2, 3};
  EXPECT_TRUE(Near(Compute(graph, {Jacobian(CumSum(Square(x)), x)}, {{x, data}})[0],
                   {2, 0, 0, 2, 4, 0, 2, 4, 6}));
}

TEST_F(Transform, ATridiagonalHessianTakesThreeDirections) {
  const Value x = Data(RandomTensor({500}, 1, kFloat64));
  const SparseDerivative sparse = SparseHessian(Rosenbrock(x), x);
  EXPECT_EQ(sparse.directions, 3);
  const std::vector<Tensor> values = Compute(graph, {sparse.values, Hessian(Rosenbrock(x), x)});
  const Eigen::SparseMatrix<double> matrix = ToEigen(sparse.pattern, values[0]);
  EXPECT_EQ(matrix.nonZeros(), 3 * 500 - 2);
  EXPECT_TRUE(Near(Tensor(ViewOf(Eigen::MatrixXd(matrix))), values[1].ToDoubles(), 1e-12));
}

TEST_F(Transform, ADenseRowIsTakenInReverseMode) {
  const Value x = Vector(Numbers(50, 2));
  const SparseDerivative sparse =
      SparseJacobian(Concat({Square(x), Sum(x, {.keep_dims = true})}, 0), x);
  EXPECT_EQ(sparse.directions, 2);
  EXPECT_EQ(sparse.pattern.row_indices.size(), 100);
}

TEST_F(Transform, ThePatternSeesConstantsButNotThePresentValuesOfTheState) {
  const Value x = Vector({1, 2, 3});
  const Tensor band = MakeTensor({2, 3}, {1, 1, 0, 0, 0, 1});
  EXPECT_EQ(SparseJacobian(MatMul(graph.Constant(band), x), x).pattern.row_indices,
            std::vector({0, 0, 1}));
  EXPECT_EQ(SparseJacobian(MatMul(Data(band), x), x).pattern.row_indices.size(), 6);
  EXPECT_EQ(SparseJacobian(x * StopGradient(Sum(x)), x).pattern.row_indices.size(), 3);
}

TEST_F(Transform, ASparsePatternNeedsFixedSizes) {
  const Value x = graph.Input("x", kFloat32, {"n"});
  SparseJacobian(Exp(x), x);
  EXPECT_THAT(graph.status(), FailsWith("needs fixed sizes, not [n]"));
}

TEST_F(Transform, CheckpointedRegionsKeepTheirMasksAndPlanLessMemory) {
  const Value x = Data(RandomTensor({256, 256}, 1));
  const auto gradient = [&](bool checkpointed) {
    Value h = x;
    for (uint32_t block = 0; block < 8; ++block) {
      const auto region = [&](Values inner) {
        for (uint32_t layer = 0; layer < 8; ++layer) {
          inner[0] =
              Dropout(Tanh(inner[0] - Mean(inner[0])), {.rate = 0.01, .seed = 8 * block + layer});
        }
        return inner;
      };
      h = (checkpointed ? Checkpoint({h}, region) : region({h}))[0];
    }
    return Grad(Sum(Square(h)), x);
  };
  const Value plain = gradient(false);
  const Value thrifty = gradient(true);
  EXPECT_TRUE(Near(Train({thrifty})[0], Train({plain})[0].ToDoubles(), 1e-4));
  EXPECT_LT(3 * PlannedBytes({thrifty}), PlannedBytes({plain}));
}

Values ScanWithGradients(Value first, Value rows, const ScanOptions& options) {
  const ScanResult scanned = Scan(
      {first}, {rows},
      [](const Values& carries, const Values& row) {
        const Value next = Tanh(Dropout(carries[0], {.rate = 0.2, .seed = 1}) + row[0]);
        return ScanResult{{next}, {Sum(next)}};
      },
      options);
  const auto [for_first, for_rows] =
      Grad(Sum(scanned.carries[0]) + Sum(Square(scanned.outputs[0])), first, rows);
  return {scanned.carries[0], scanned.outputs[0], for_first, for_rows};
}

TEST_F(Transform, ACheckpointedScanGivesTheSameResultsAtAnyLength) {
  const Value first = Data(RandomTensor({6}, 1, kFloat64));
  const Value rows = graph.Input("rows", kFloat64, {"steps", 6});
  for (const bool reverse : {false, true}) {
    const Values plain = ScanWithGradients(first, rows, {.reverse = reverse});
    const Values thrifty =
        ScanWithGradients(first, rows, {.reverse = reverse, .checkpoint_every = 4});
    for (const int64_t steps : {0, 3, 8, 11}) {
      const Tensor data = RandomTensor({steps, 6}, 2, kFloat64);
      for (size_t i = 0; i < plain.size(); ++i) {
        const std::vector<Tensor> both =
            Compute(graph, {plain[i], thrifty[i]}, {{rows, data}}, {.training = true});
        EXPECT_TRUE(Near(both[1], both[0].ToDoubles(), 1e-12)) << steps << " steps, result " << i;
      }
    }
  }
}

TEST_F(Transform, ACheckpointedScanPlansATenthOfTheMemory) {
  const Value first = Data(RandomTensor({64}, 1));
  const auto bytes = [&](int64_t every) {
    const ScanResult scanned =
        Scan({first}, {}, [](const Values& h, const Values&) { return ScanResult{{Sin(h[0])}}; },
             {.length = 10'000, .checkpoint_every = every});
    return PlannedBytes({Grad(Sum(scanned.carries[0]), first)});
  };
  EXPECT_LT(10 * bytes(100), bytes(0));
}

TEST_F(Transform, AnObjectiveGivesItsValueAndGradient) {
  const Objective objective = Ok(Objective::Of("n", Rosenbrock));
  Eigen::VectorXd gradient;
  EXPECT_NEAR(objective(Eigen::Vector2d(-1.2, 1), gradient), 24.2, 1e-12);
  EXPECT_TRUE(gradient.isApprox(Eigen::Vector2d(-215.6, -88)));
  EXPECT_EQ(objective(Eigen::Vector3d(1, 1, 1), gradient), 0);
}

TEST_F(Transform, AnObjectiveReportsMistakes) {
  EXPECT_THAT(Objective::Of(2, [](Value x) { return Exp(x); }), FailsWith("not a scalar"));
  const Objective objective =
      Ok(Objective::Of(2, [](Graph& own, Value x) { return Dot(x, own.Iota(2, kFloat64)); }));
  Eigen::VectorXd gradient;
  EXPECT_THAT(objective.Evaluate(Eigen::Vector3d(1, 1, 1), gradient),
              FailsWith("must be float64[2]"));
  EXPECT_TRUE(std::isnan(objective(Eigen::Vector3d(1, 1, 1), gradient)));
}

}  // namespace
}  // namespace pullback
