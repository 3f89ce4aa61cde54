#include "support/testing.h"

namespace pullback {
namespace {

// y = 10·hidden, where hidden = w·x and w = 2.
class Calling : public testing::Test {
 protected:
  Calling() {
    const Value x = model.Input("x", kFloat32, {"batch"});
    const Value hidden = model.Name("hidden", model.Parameter("w", {}, FillWith(2)) * x);
    model.Output("y", 10 * hidden);
    model.Output("size", Cond(
                             Sum(x) > 0, [&] { return Values{model.DimValue(x.dim(0))}; },
                             [&] { return Values{model.DimValue(0)}; })[0]);
    model.Output("dropped", Dropout(x));
  }

  Graph model;
};

TEST_F(Calling, PutsANewHeadOnACutModelAndTrainsItsSharedParameters) {
  Graph graph(model.state());
  const Value x = graph.Full({3}, 1);
  const Value head = Sum(CallGraph(graph, model, {{"x", x}}, {"hidden"})[0]) +
                     Sum(CallGraph(graph, model, {{"x", x}}, {"hidden"})[0]);
  EXPECT_EQ(Compute(graph, {Minimize(head, Sgd{0.25})})[0].item(), 12);
  EXPECT_EQ(Ok(model.state().Get("w")).item(), 0.5);
}

TEST_F(Calling, CanStartFromANamedValueWithoutWhatCameBefore) {
  Graph graph;
  EXPECT_TRUE(
      Near(Compute(graph, CallGraph(graph, model, {{"hidden", graph.Full({2}, 3)}}, {"y"}))[0],
           {30, 30}));
  EXPECT_TRUE(graph.parameters().empty());
}

TEST_F(Calling, ClonedParametersAreIndependent) {
  Graph graph;
  const NameScope scope(graph, "copy");
  const Value y =
      CallGraph(graph, model, {{"x", graph.Full({1}, 1)}}, {"y"}, {.clone_parameters = true})[0];
  EXPECT_EQ(Compute(graph, {Minimize(Sum(y), Sgd{0.1})})[0].item(), 20);
  EXPECT_EQ(Ok(graph.state().Get("copy/w")).item(), 1);
  EXPECT_EQ(Ok(model.state().Get("w")).item(), 2);
}

TEST_F(Calling, BindsTheCalleesDimensionsInsideSubgraphsToo) {
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {"batch", "n"});
  const Values size = CallGraph(graph, model, {{"x", Flatten(x, 0)}}, {"size"});
  EXPECT_EQ(Compute(graph, size, {{x, MakeTensor({2, 3}, Numbers(6, 1))}})[0].item(), 6);
}

TEST_F(Calling, EachCallDrawsOnItsOwn) {
  Graph graph;
  const Value x = graph.Full({100}, 1);
  const auto call = [&] { return CallGraph(graph, model, {{"x", x}}, {"dropped"})[0]; };
  const std::vector<Tensor> masks =
      Compute(graph, {Dropout(x), call(), call(), Dropout(x)}, {}, {.training = true});
  for (size_t i = 1; i < masks.size(); ++i) EXPECT_FALSE(SameBits({masks[i - 1]}, {masks[i]}));
}

TEST_F(Calling, MistakesAreNamed) {
  const auto error_of = [&](const char* argument, const Shape& shape) {
    Graph graph;
    CallGraph(graph, model, {{argument, graph.Full(shape, 1)}}, {"y"});
    return graph.status();
  };
  EXPECT_THAT(
      error_of("x", {2}),
      FailsWith("Parameter \"w\": to share it, construct the caller as Graph(callee.state())"));
  EXPECT_THAT(error_of("w", {}), FailsWith("Input \"x\": the call has no argument for it"));
  EXPECT_THAT(error_of("x", {2, 2}),
              FailsWith("the argument \"x\" must be float32[2], not float32[2, 2]"));
  EXPECT_THAT(error_of("z", {}), FailsWith("no value named \"z\""));
}

}  // namespace
}  // namespace pullback
