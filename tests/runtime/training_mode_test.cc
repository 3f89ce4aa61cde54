#include "support/testing.h"

namespace pullback {
namespace {

constexpr const char* kQuestion = "for training or for inference?";

class UnsetMode : public GraphTest {
 protected:
  Value x = graph.Input("x", kFloat32, {"batch", 4});
  Value w = graph.Parameter("w", {4, 4}, Ones());
  Value h = MatMul(x, w);
};

TEST_F(UnsetMode, IsRefusedWhereItWouldChangeAParametersGradient) {
  const Value in_a_branch =
      Cond(Sum(h) > 0, [&] { return Values{Dropout(h)}; }, [&] { return Values{h}; })[0];
  for (const Value y : {Dropout(h), GaussianNoise(h), layers::BatchNorm("norm", h), in_a_branch,
                        Where(graph.IsTraining(), h, 2 * h)}) {
    const Value gradient = Grad(Sum(Square(y)), w);
    EXPECT_THAT(Compile(graph, {gradient}), FailsWith(kQuestion));
    EXPECT_THAT(Compile(graph, {Flatten(gradient, 0)}), FailsWith(kQuestion));
    Ok(Compile(graph, {gradient}, {.training = true}));
    Ok(Compile(graph, {gradient}, {.training = false}));
  }
}

TEST_F(UnsetMode, IsRefusedForABiasForEachExampleAndAfterLoading) {
  const Value bias = graph.Parameter("bias", {4}, Zeros());
  EXPECT_THAT(Compile(graph, {Grad(Sum(Dropout(h + bias)), bias)}), FailsWith(kQuestion));
  graph.Output("each", Vmap(x, [&](Value row) { return Grad(Sum(Dropout(MatMul(row, w))), w); }));
  const TempFolder folder;
  Ok(Save(graph, folder / "graph.pb"));
  EXPECT_THAT(CompileOutputs(Ok(Load(folder / "graph.pb"))), FailsWith(kQuestion));
}

TEST_F(UnsetMode, IsTakenWhereItIsClearOrDoesNotMatter) {
  const Value loss = Sum(Square(Dropout(layers::BatchNorm("norm", h))));
  Ok(Compile(graph, {loss, Grad(loss, x)}));
  Ok(Compile(graph, {Minimize(loss, Sgd()), Grad(loss, w)}));
  Ok(Compile(graph, {Grad(Sum(Dropout(h, {.rate = 0})), w)}));
  const InferenceScope pinned(graph);
  Ok(Compile(graph, {Grad(Sum(Dropout(h)), w)}));
}

}  // namespace
}  // namespace pullback
