#include "support/testing.h"

namespace pullback {
namespace {

class Running : public GraphTest {
 protected:
  Value x = graph.Input("x", kFloat32, {"rows", "columns"});
};

TEST_F(Running, BindsNamedDimensionsAnewForEachRun) {
  const Value flat = Reshape(x, {-1});
  EXPECT_EQ(ToString(flat.shape()), "[columns*rows]");
  const Program program = Ok(Compile(graph, {flat, graph.DimValue(flat.dim(0) + 1)}));
  for (const Extents& shape : {Extents{2, 3}, Extents{0, 5}, Extents{7, 1}, Extents{2, 3}}) {
    const Tensor data = RandomTensor(shape, 1);
    const std::vector<Tensor> results = Ok(program.Run({{"x", data}}));
    EXPECT_EQ(results[0].ToDoubles(), data.ToDoubles());
    EXPECT_EQ(results[1].item(), data.size() + 1);
  }
}

TEST_F(Running, ChecksAnUndecidedEqualityAtBindingAndNeverBroadcastsANamedOne) {
  const Program program = Ok(Compile(graph, {x + graph.Input("y", kFloat32, {"n"})}));
  const Tensor data = RandomTensor({2, 3}, 1);
  EXPECT_TRUE(program.Run({{"x", data}, {"y", RandomTensor({3}, 2)}}).ok());
  EXPECT_THAT(program.Run({{"x", data}, {"y", RandomTensor({1}, 2)}}),
              testing::AllOf(
                  FailsWith("program_test.cc:"),
                  FailsWith("Add: the sizes columns and n must be equal, but they are 3 and 1")));
}

TEST_F(Running, ABindingTooSmallForANodeNamesThatNode) {
  const Program program = Ok(Compile(graph, {Windows(x, 1, 5)}));
  EXPECT_THAT(program.Run({{"x", RandomTensor({1, 2}, 1)}}),
              FailsWith("Windows: a window that spans 5 does not fit in 2"));
}

TEST_F(Running, BadInputsAndOutputsAreNamed) {
  const Program program =
      Ok(Compile(graph, {x * Unsqueeze(graph.Input("y", kFloat32, {"rows"}), 1)}));
  const Tensor data = RandomTensor({2, 3}, 1);
  const std::vector<float> two(2);
  std::vector<float> five(5);
  EXPECT_THAT(program.Run({{"x", data}}), FailsWith("input \"y\" (float32[rows]) is missing"));
  EXPECT_THAT(program.Run({{"z", data}}), FailsWith("no input \"z\"; it has x, y"));
  EXPECT_THAT(program.Run({{"x", data}, {"x", data}}), FailsWith("given twice"));
  EXPECT_THAT(program.Run({{"x", data.Cast(kFloat64)}, {"y", two}}),
              FailsWith("must be float32[rows, columns], not float64[2, 3]"));
  EXPECT_THAT(program.Run({{"x", data}, {"y", five}}),
              FailsWith("input \"y\" must be float32[rows], here [2], not float32[5]"));
  EXPECT_THAT(program.Run({{"x", {five, {2, 3}}}, {"y", two}}),
              FailsWith("input \"x\": the shape [2, 3] has 6 elements"));
  EXPECT_THAT(program.RunInto({{"x", data}, {"y", two}}, {five}),
              FailsWith("output 0 must be float32[2, 3], not float32[5]"));
  EXPECT_THAT(program.RunInto({{"x", data}, {"y", two}}, {}), FailsWith("has 1 outputs, not 0"));
  EXPECT_THAT(program.RunInto({{"x", data}, {"y", two}}, {{five.data(), {2, 3}, {0, 1}}}),
              FailsWith("stride of 0"));
}

TEST_F(Running, AnInputThatIsNotNeededCanStillBindADimension) {
  const Program program = Ok(Compile(graph, {Grad(Sum(x), x)}));
  EXPECT_THAT(program.Run(), FailsWith("pass an input that binds"));
  EXPECT_TRUE(Near(Ok(program.Run({{x, RandomTensor({1, 2}, 1)}}))[0], {1, 1}));
}

TEST_F(Running, ReadsAndWritesAnyStridesAndTouchesNothingElse) {
  const Program program = Ok(Compile(graph, {x * 10, x}));
  const std::vector<float> memory = {1, 2, 3, 4, 5, 6, 7, 8};
  std::vector<float> out(12, -1);
  Ok(program.RunInto({{x, {&memory[7], {2, 2}, {-1, -4}}}},
                     {{&out[1], {2, 2}, {3, 6}}, {&out[2], {2, 2}, {6, 3}}}));
  EXPECT_THAT(out, testing::ElementsAre(-1, 80, 8, -1, 70, 4, -1, 40, 7, -1, 30, 3));
}

TEST_F(Running, AnOutputThatOverlapsAnInputGetsTheUnaliasedResult) {
  const Program program = Ok(Compile(graph, {MatMul(x, x), Transpose(x)}));
  Tensor data = RandomTensor({200, 200}, 1);
  const std::vector<Tensor> expected = Ok(program.Run({{x, data}}));
  for (const size_t aliased : {0, 1}) {
    std::vector<Tensor> outputs = {data, data};
    Ok(program.RunInto({{x, outputs[aliased]}}, {outputs[0], outputs[1]}));
    EXPECT_TRUE(SameBits(outputs, expected));
  }
}

TEST_F(Running, OneValueCanBeSeveralOutputs) {
  const Value y = x + 1;
  const std::vector<Tensor> results =
      Compute(graph, {y, y, Flatten(y, 0)}, {{x, MakeTensor({1, 2}, {1, 2})}});
  for (const Tensor& result : results) EXPECT_TRUE(Near(result, {2, 3}));
}

TEST_F(Running, AProgramOutlivesItsGraphAndASmallCache) {
  const Program program =
      Ok(Compile(graph, {Sum(x * graph.Parameter("w", {}, FillWith(2)))}, {.cache_bytes = 4000}));
  graph = Graph();
  for (const int64_t rows : {1, 2, 3, 4, 5, 1, 2, 3}) {
    EXPECT_EQ(Ok(program.Run({{"x", MakeTensor({rows, 1}, Numbers(rows, 1))}}))[0].item(),
              2 * rows);
  }
}

TEST_F(Running, AnUnknownInstructionSetIsRefused) {
  EXPECT_THAT(Compile(graph, {x}, {.instruction_set = "mmx"}),
              FailsWith("\"mmx\" is not one of this CPU's: " + InstructionSets()[0]));
}

}  // namespace
}  // namespace pullback
