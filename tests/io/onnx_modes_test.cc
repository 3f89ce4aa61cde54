// Imported dropout and batch normalization follow the program's mode.
#include "support/onnx_model.h"

namespace pullback {
namespace {

class OnnxModes : public OnnxModelTest {
 protected:
  void AddDropout(bool in_training, const std::string& output = "y") {
    Stored("rate", Tensor::Scalar(0.5F));
    Stored("mode", Tensor::Scalar(in_training));
    Op("Dropout", {"x", "rate", "mode"}, output).add_output("mask");
  }

  // Its scale is 1, its shift 0, and its statistics say that the data is centred on 1.
  void StoreLayer() {
    Input("x", kFloat32, {"batch", 1});
    for (const char* name : {"scale", "mean", "variance"}) Stored(name, Tensor::Vector({1.0F}));
    Stored("shift", Tensor::Vector({0.0F}));
  }

  void AddBatchNorm(const std::string& input, const std::string& output, bool in_training) {
    onnx::NodeProto& node =
        Op("BatchNormalization", {input, "scale", "shift", "mean", "variance"}, output);
    Attribute(node, "training_mode").set_i(in_training ? 1 : 0);
    Attribute(node, "momentum").set_f(0.75);
    Attribute(node, "epsilon").set_f(0);
  }

  static double Held(const Graph& graph, const std::string& name) {
    return Ok(graph.state().Get(name)).item();
  }

  Tensor InInferenceScope(const Graph& graph, const Tensor& x) const {
    Graph caller(graph.state());
    const InferenceScope pinned(caller);
    const Value input = caller.Input("x", kFloat32, graph.inputs()[0].value.shape());
    caller.Output("y", CallGraph(caller, graph, {{"x", input}}, {"y"})[0]);
    return ResultOf(caller, x, true);
  }

  Tensor Exported(const Graph& graph, const Tensor& x) const {
    Ok(Save(graph, folder / "out.onnx"));
    return ResultOf(Ok(Load(folder / "out.onnx")), x);
  }

  const Tensor pair = MakeTensor({2, 1}, {3, 7});
};

TEST_F(OnnxModes, DropoutActsInTrainingAlone) {
  Input("x", kFloat32, {40});
  AddDropout(true);
  const Numbers ones(40, 1);
  const Tensor x = MakeTensor({40}, ones);
  const Graph graph = Ok(Imported());
  const Numbers dropped = ResultOf(graph, x, true).ToDoubles();
  EXPECT_EQ(std::set(dropped.begin(), dropped.end()), std::set({0.0, 2.0}));
  EXPECT_TRUE(Near(ResultOf(graph, x), ones));
  EXPECT_TRUE(Near(InInferenceScope(graph, x), ones));
  EXPECT_TRUE(Near(Exported(graph, x), ones));
}

TEST_F(OnnxModes, BatchNormalizationFollowsTheProgramWhicheverModeItWasExportedIn) {
  StoreLayer();
  for (const bool in_training : {false, true}) {
    model.mutable_graph()->clear_node();
    AddBatchNorm("x", "y", in_training);
    const Graph graph = Ok(Imported());
    EXPECT_TRUE(Near(ResultOf(graph, pair), {2, 6}));
    EXPECT_TRUE(Near(InInferenceScope(graph, pair), {2, 6}));
    EXPECT_TRUE(Near(Exported(graph, pair), {2, 6}));
    EXPECT_TRUE(Near(ResultOf(graph, pair, true), {-1, 1}));
    EXPECT_EQ(Held(graph, "mean"), 0.75 + 0.25 * 5);
    EXPECT_EQ(Held(graph, "variance"), 0.75 + 0.25 * 8);
  }
}

TEST_F(OnnxModes, ALayerInInferenceBesideOneInTrainingStaysFrozen) {
  StoreLayer();
  AddBatchNorm("x", "y", false);
  AddDropout(true, "other");
  const Graph graph = Ok(Imported());
  EXPECT_TRUE(Near(ResultOf(graph, pair, true), {2, 6}));
  EXPECT_EQ(Held(graph, "mean"), 1);
}

TEST_F(OnnxModes, ALayerThatIsCalledTwiceUpdatesTwice) {
  StoreLayer();
  AddBatchNorm("x", "once", true);
  AddBatchNorm("once", "y", true);
  const Graph graph = Ok(Imported());
  EXPECT_TRUE(Near(ResultOf(graph, pair), {1, 5}));
  EXPECT_TRUE(Near(ResultOf(graph, pair, true), {-1, 1}));
  EXPECT_EQ(Held(graph, "mean"), 0.75 * (0.75 + 0.25 * 5));
}

TEST_F(OnnxModes, AStatisticThatWasMergedWithAnEqualWeightGetsItsOwnArray) {
  StoreLayer();
  AddBatchNorm("x", "y", true);
  model.mutable_graph()->mutable_node(0)->set_input(4, "scale");
  const Graph graph = Ok(Imported());
  ResultOf(graph, pair, true);
  EXPECT_THAT(NamesOf(graph.parameters()), testing::Contains("scale"));
  EXPECT_EQ(Held(graph, "scale"), 1);
  EXPECT_EQ(Held(graph, "scale.running_var"), 0.75 + 0.25 * 8);
}

}  // namespace
}  // namespace pullback
