// The short ways to write ops, feed scalars and show things.
#include <cmath>
#include <numbers>
#include <sstream>

#include "support/testing.h"

namespace pullback {
namespace {

using Notation = GraphTest;

std::string Shown(const auto& thing) { return (std::ostringstream() << thing).str(); }

TEST_F(Notation, BracketsSelectSliceAndGather) {
  const Value x = Data({3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(Gives(x[1], {3, 4}));
  EXPECT_TRUE(Gives(x[-1][size_t{0}], {5}));
  EXPECT_TRUE(Gives(x[{1, 3}], {3, 4, 5, 6}));
  EXPECT_TRUE(Gives(x[{.stop = -2}], {1, 2}));
  EXPECT_TRUE(Gives(x[{.step = -1, .axis = -1}], {2, 1, 4, 3, 6, 5}));
  EXPECT_TRUE(Gives(x[Vector({2, 0}, kInt64)], {5, 6, 1, 2}));
  static_assert(!std::is_assignable_v<decltype(x[0]), Value>);
}

TEST(Brackets, NameTheLineOfAMistake) {
  const auto error = [](const auto& use) {
    Graph graph;
    use(graph.Input("x", kFloat32, {3}));
    return graph.status();
  };
  const auto here = [](int line) { return "notation_test.cc:" + std::to_string(line) + ": "; };
  EXPECT_THAT(error([](Value x) { x[3]; }), FailsWith(here(__LINE__) + "Select: position 3"));
  EXPECT_THAT(error([](Value x) { x[{.axis = 1}]; }), FailsWith(here(__LINE__) + "Slice: axis"));
  EXPECT_THAT(error([](Value x) { x[0.5]; }), FailsWith(here(__LINE__) + "Gather"));
}

TEST_F(Notation, LogicalOperatorsAreElementwise) {
  const Value x = Vector({-1, 0.5, 2});
  EXPECT_TRUE(Gives(x > 0 && x < 1, {0, 1, 0}));
  EXPECT_TRUE(Gives(x < 0 || x > 1 || false, {1, 0, 1}));
  EXPECT_TRUE(Gives(+x, {-1, 0.5, 2}));
}

TEST_F(Notation, LiteralsInAStackFillTheShapeAndTakeTheDType) {
  const Value x = Vector({1, 2}, kFloat64);
  EXPECT_TRUE(Gives(Stack({0.1, x, 3}, -1), {0.1, 1, 3, 0.1, 2, 3}, 0));
  EXPECT_TRUE(Gives(Grad(Sum(Stack({x, 0, x * x})), x), {3, 5}));
  const Value matrices = StackMatrix({{x, 0, 7}, {1, -x, 8}});
  EXPECT_EQ(matrices.shape(), (Shape{2, 2, 3}));
  EXPECT_TRUE(Gives(matrices, {1, 0, 7, 1, -1, 8, 2, 0, 7, 1, -2, 8}));
  StackMatrix({{x, 0}, {1}});
  EXPECT_THAT(graph.status(), FailsWith("StackMatrix: the rows have 2 and 1 elements"));
}

TEST_F(Notation, OpsOnLiteralsAloneGiveALiteral) {
  const Value x = Scalar(1, kFloat64);
  EXPECT_TRUE(Gives(x * Sqrt(2.0), {std::numbers::sqrt2}, 0));
  const Value root = Sqrt(2);
  EXPECT_TRUE(Gives(Stack({x, Exp(-root) / 2, Softplus(0)}),
                    {1, std::exp(-std::numbers::sqrt2) / 2, std::numbers::ln2}, 1e-15));
  EXPECT_TRUE(Gives(Where(root > 1 && !IsNan(root), x, 0), {1}));
  EXPECT_TRUE(Gives(Scalar(2, kInt32) * Square(3), {18}));
}

TEST_F(Notation, AnArrayOfLiteralsAloneAsksForAConstant) {
  Scalar(1) + Stack({0, 0, -9.81});
  EXPECT_THAT(graph.status(), FailsWith("use Graph::Constant"));
}

TEST_F(Notation, ScalarsAreFedInPlaceAndTemporariesAreCopied) {
  const Value t = graph.Input("t", kFloat64, {});
  const Value dt = graph.Input("dt", kFloat64, {});
  const Program program = Ok(Compile(graph, {t + dt}));
  double time = 1;
  EXPECT_EQ(Ok(program.Run({{t, time}, {"dt", 0.5}}))[0].item(), 1.5);
  EXPECT_THAT(program.Run({{t, time}, {dt, 1}}), FailsWith("int32"));

  std::vector<Feed> feeds;
  feeds.emplace_back(dt, 0.0);
  feeds.emplace_back(t, time);
  feeds[0] = {dt, time / 4};
  double next = 0;
  Runner runner = Ok(program.Prepare(feeds, {&next}));
  feeds.assign(2, {dt, -1.0});
  time = 2;
  Ok(runner.Run());
  EXPECT_EQ(next, 2.25);
}

TEST_F(Notation, JacobiansBySeveralValuesAgreeInEveryMode) {
  const Value x = Vector({1, 2}, kFloat64);
  const Value u = Scalar(3);
  const Value unused = Data({1, 2}, {0, 0});
  const Value y = Stack({x[0] * x[1], x[1] * Cast(u, kFloat64), 1});
  for (const JacobianMode mode : {JacobianMode::kForward, JacobianMode::kReverse}) {
    const Values by = Jacobian(y, {x, unused, u}, {.mode = mode, .zeros_if_unused = true});
    EXPECT_TRUE(Gives(by[0], {2, 1, 0, 3, 0, 0}));
    EXPECT_EQ(by[1].shape(), (Shape{3, 1, 2}));
    EXPECT_TRUE(Gives(by[1], Numbers(6, 0)));
    EXPECT_TRUE(Gives(by[2], {0, 2, 0}));
  }
  const auto [by_x, by_u] = Jacobian(y, x, u);
  EXPECT_TRUE(Gives(by_u, {0, 2, 0}));
  EXPECT_TRUE(Gives(Jacobian(y, unused, {.zeros_if_unused = true}), Numbers(6, 0)));
  Jacobian(y, x, unused);
  EXPECT_THAT(graph.status(), FailsWith("set zeros_if_unused"));
}

TEST_F(Notation, StreamsShowTensorsValuesAndShapes) {
  const Tensor tensor = MakeTensor({2, 1}, {1.5, 2});
  EXPECT_EQ(Shown(tensor), "float32[2, 1] [[1.5], [2]]");
  EXPECT_EQ(Shown(TensorView(tensor)), Shown(tensor));
  EXPECT_EQ(Shown(tensor.shape()), "[2, 1]");
  const Value x = graph.Input("x", kFloat64, {"batch", 3});
  EXPECT_EQ(Shown(x.shape()) + Shown(x.dim(0)) + Shown(x.dtype()), "[batch, 3]batchfloat64");
  EXPECT_THAT(Shown(Sin(x)),
              testing::MatchesRegex("float64.batch, 3. from notation_test.cc:[0-9]+: Sin"));
  EXPECT_EQ(Shown(Sqrt(4)), "float64[] 2");
  EXPECT_EQ(Shown(Value()), "an empty value");
}

}  // namespace
}  // namespace pullback
