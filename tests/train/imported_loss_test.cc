#include "support/onnx_model.h"
#include "support/regression.h"

namespace pullback {
namespace {

using ImportedLoss = OnnxModelTest;

// As PyTorch exports cross_entropy. The minibatches have different numbers of ignored labels.
TEST_F(ImportedLoss, CrossEntropyAccumulatesToThatOfOneBatch) {
  const Dataset data = Ok(TensorDataset(
      {{"x", RandomTensor({12, 4}, 1)}, {"labels", RandomTensor({12}, 2, kInt64, 0, 3)}}));
  const auto trained = [&](const std::string& op, const std::string& reduction, const Dim& batch,
                           int64_t size) {
    model.clear_graph();
    Input("x", kFloat32, {batch, 4});
    Input("labels", kInt64, {batch});
    Stored("w", RandomTensor({4, 3}, 3));
    Op("MatMul", {"x", "w"}, "scores");
    onnx::NodeProto& loss = Op(op, {"scores", "labels"}, "y");
    Attribute(loss, "ignore_index").set_i(0);
    Attribute(loss, "reduction").set_s(reduction);
    const Graph graph = Ok(Imported());
    const auto reports = Ok(Train(
        graph, {{Ok(graph.Find("y")), Sgd{0.5}}}, data,
        {.batch = {size}, .accumulate = 12 / size, .validation = data, .show_progress = false}));
    Numbers numbers = WeightsOf(graph);
    numbers.push_back(reports[0].scores.at("validation/loss"));
    return numbers;
  };
  for (const char* op : {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}) {
    for (const char* reduction : {"mean", "sum"}) {
      const Numbers expected = trained(op, reduction, "batch", 12);
      EXPECT_TRUE(Near(trained(op, reduction, "batch", 3), expected, 1e-5)) << op << reduction;
      EXPECT_TRUE(Near(trained(op, reduction, 1, 1), expected, 1e-5)) << op << reduction;
    }
  }
}

}  // namespace
}  // namespace pullback
