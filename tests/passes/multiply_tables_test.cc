#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

class MultiplyTables : public GraphTest {
 protected:
  // Messages along edges, which leave out the last node, and their gradients.
  Values Messages(const Tensor& nodes) {
    const auto ends = [&](uint64_t seed) {
      return Data(RandomTensor({kEdges}, seed, kInt64, 0, kNodes - 2));
    };
    const Values operands = {Data(nodes), Data(RandomTensor({kEdges, 3}, 2)),
                             Data(RandomTensor({2 * kWidth + 3, 5}, 3))};
    const Value both =
        Concat({Gather(operands[0], ends(4)), operands[1], Gather(operands[0], ends(5))}, 1);
    const Value messages = MatMul(both, operands[2]);
    Values results = Grad(Sum(Sin(messages)), operands);
    results.push_back(messages);
    return results;
  }

  static constexpr int64_t kNodes = 40;
  static constexpr int64_t kEdges = 4096;
  static constexpr int64_t kWidth = 32;
};

TEST_F(MultiplyTables, GivesTheResultsOfThePlainEvaluatorWhateverAnUnpickedRowHolds) {
  Tensor nodes = RandomTensor({kNodes, kWidth}, 1);
  nodes.values<float>().back() = NAN;
  const Values results = Messages(nodes);
  const std::vector<Tensor> expected = ComputePlainly(graph, results);
  const std::vector<Tensor> actual = Compute(graph, results);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), 1e-3)) << i;
    EXPECT_THAT(actual[i].ToDoubles(), testing::Not(testing::Contains(testing::IsNan()))) << i;
  }
}

TEST_F(MultiplyTables, MultipliesEachBlockOfColumnsApartInEachDirection) {
  const Values results = Messages(RandomTensor({kNodes, kWidth}, 1));
  EXPECT_EQ(Count(Ok(Ok(Compile(graph, results)).Summarize()), "BatchMatMul"), 9);
}

TEST_F(MultiplyTables, AnIndexOutOfRangeStillFails) {
  const Value rows = Gather(Data(RandomTensor({kNodes, kWidth}, 1)),
                            Data({kEdges}, Numbers(kEdges, kNodes), kInt64));
  EXPECT_THAT(RunStatus(MatMul(rows, Data(RandomTensor({kWidth, 5}, 2)))),
              FailsWith("out of range"));
}

}  // namespace
}  // namespace pullback
