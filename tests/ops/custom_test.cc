#include "support/testing.h"

namespace pullback {
namespace {

// Rounds, but lets the gradient through as if it had not.
Value StraightThrough(Value x) {
  return CustomGradient(
      {x}, [](const Values& in) { return Values{Round(in[0])}; },
      [](const Values&, const Values&, const Values& upstream) { return upstream; })[0];
}

CustomOp Cube() {
  return {
      .name = "Cube",
      .types = [](const std::vector<ArrayType>& inputs) -> absl::StatusOr<std::vector<ArrayType>> {
        if (inputs.size() != 1 || inputs[0].dtype != kFloat64) {
          return absl::InvalidArgumentError("takes one float64 array");
        }
        return inputs;
      },
      .kernel =
          [](absl::Span<const TensorView> inputs, absl::Span<const MutableTensorView> results) {
            const auto* x = static_cast<const double*>(inputs[0].data());
            for (int64_t i = 0; i < inputs[0].size(); ++i) {
              if (x[i] > 100) return absl::OutOfRangeError("too large to cube");
              static_cast<double*>(results[0].data())[i] = x[i] * x[i] * x[i];
            }
            return absl::OkStatus();
          },
      .gradient = [](const Values& x, const Values&,
                     const Values& upstream) { return Values{3 * Square(x[0]) * upstream[0]}; }};
}

using CustomTransform = GraphTest;

TEST_F(CustomTransform, AGradientSurvivesSavingAndServesEveryTransform) {
  graph.Output("y", Square(StraightThrough(graph.Parameter("x", Tensor::Vector({0.8F, 2.3F})))));
  const TempFolder folder;
  for (const char* name : {"g.pb", "g.pbtxt"}) {
    Ok(Save(graph, folder / name));
    const Graph loaded = Ok(Load(folder / name));
    const Value x = Ok(loaded.Find("x"));
    const Value y = Ok(loaded.Find("y"));
    const std::vector<Tensor> values =
        Compute(loaded, {Grad(Sum(y), x), Jacobian(y, x, JacobianMode::kForward),
                         Hessian(Sum(y), x), Grad(Sum(Vmap(x, StraightThrough)), x)});
    EXPECT_TRUE(Near(values[0], {2, 4}));
    EXPECT_TRUE(Near(values[1], {2, 0, 0, 4}));
    EXPECT_TRUE(Near(values[2], {2, 0, 0, 2}));
    EXPECT_TRUE(Near(values[3], {1, 1}));
  }
}

TEST_F(CustomTransform, ACapturedValueGetsTheDerivativeOfTheForwardFunction) {
  const Value scale = Scalar(2);
  const Value x = Scalar(3.2);
  const auto quantized = [&](Value input) {
    return CustomGradient(
        {input}, [&](const Values& in) { return Values{Round(in[0]) * Square(scale)}; },
        [&](const Values&, const Values&, const Values& g) {
          return Values{g[0] * Square(scale)};
        })[0];
  };
  const Value y = quantized(x);
  EXPECT_TRUE(Gives(Stack(Grad(y, {x, scale})), {4, 12}));
  EXPECT_TRUE(Gives(Jvp({y}, {x, scale}, {Scalar(1), Scalar(10)})[0], {124}));
  EXPECT_TRUE(Gives(Hessian(y, scale), {6}));
  EXPECT_TRUE(Gives(Grad(Sum(Vmap(Vector({1, 2}), quantized)), scale), {12}));
}

TEST_F(CustomTransform, AnInputThatIsAlsoCapturedIsRefused) {
  const Value x = Scalar(3);
  const Value y = CustomGradient(
      {x}, [&](const Values&) { return Values{Copy(x)}; },
      [](const Values&, const Values&, const Values& g) { return g; })[0];
  Grad(y, x);
  EXPECT_THAT(graph.status(), FailsWith("would count twice"));
}

TEST_F(CustomTransform, AGradientOfTheWrongShapeIsRefused) {
  CustomGradient(
      {Vector({1, 2})}, [](const Values& x) { return Values{Sum(x[0])}; },
      [](const Values&, const Values&, const Values& g) { return g; });
  EXPECT_THAT(graph.status(),
              FailsWith("the gradient of input 0 must be float32[2], not float32[]"));
}

TEST_F(CustomTransform, AnOpRunsAndPassesTheGradientCheck) {
  graph = Graph(State(), Ok(ExtendOps({Cube()})));
  const Value x = graph.Parameter("x", Tensor::Vector({1.0, -2.0, 3.0}));
  const Value cubes = Vmap(x, [](Value element) { return CallOp("Cube", {element})[0]; });
  EXPECT_TRUE(Gives(cubes, {1, -8, 27}));
  const GradientReport report = Ok(CheckGradients(graph, {cubes, CallOp("Cube", {Sin(x)})[0]}));
  EXPECT_TRUE(report.passed) << report.ToString();
}

TEST_F(CustomTransform, LoadingNamesAnOpThatIsNotRegistered) {
  const auto ops = Ok(ExtendOps({Cube()}));
  graph = Graph(State(), ops);
  graph.Output("y", CallOp("Cube", {Scalar(2, kFloat64)})[0]);
  const TempFolder folder;
  Ok(Save(graph, folder / "g.pb"));
  EXPECT_THAT(Load(folder / "g.pb"), FailsWith("unknown op \"Cube\""));
  EXPECT_EQ(Ok(Ok(CompileOutputs(Ok(Load(folder / "g.pb", {.ops = ops})))).Run())[0].item(), 8);
}

TEST_F(CustomTransform, AnOpsRefusalsReachTheCaller) {
  CustomOp op = Cube();
  EXPECT_THAT(ExtendOps({op, op}), FailsWith("defined twice"));
  op.gradient = nullptr;
  graph = Graph(State(), Ok(ExtendOps({op})));
  const Value x = Scalar(101, kFloat64);
  const Value y = CallOp("Cube", {x})[0];
  EXPECT_THAT(RunStatus(y), FailsWith("Cube: too large to cube"));
  Grad(y, x);
  EXPECT_THAT(graph.status(), FailsWith("Cube has no gradient rule"));
}

}  // namespace
}  // namespace pullback
