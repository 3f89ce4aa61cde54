#include "support/testing.h"

namespace pullback {
namespace {

class StateTest : public GraphTest {
 protected:
  Value w = graph.Parameter("w", {2, 2}, Ones());
  State state = graph.state();
};

TEST_F(StateTest, AProgramSeesWhatIsSetAfterItWasCompiled) {
  const Program program = Ok(Compile(graph, {MatMul(Data({1, 2}, {1, 10}), Transpose(w))}));
  EXPECT_TRUE(Near(Ok(program.Run())[0], {11, 11}));
  Ok(state.Set("w", MakeTensor({2, 2}, {1, 2, 3, 4})));
  EXPECT_TRUE(Near(Ok(program.Run())[0], {21, 43}));
}

TEST_F(StateTest, SetRefusesAnotherTypeOrName) {
  EXPECT_THAT(state.Set("w", MakeTensor({4}, {1, 2, 3, 4})),
              FailsWith("holds \"w\" as float32[2, 2], not float32[4]"));
  EXPECT_THAT(state.Set("v", Tensor::Scalar(1.0F)), FailsWith("holds no \"v\""));
}

TEST_F(StateTest, ACloneIsIndependentAndCanBeRunOnAndBlended) {
  State clone = Ok(state.Clone());
  Ok(clone.Set("w", MakeTensor({2, 2}, {5, 5, 5, 5})));
  const Program program = Ok(Compile(graph, {Sum(w)}));
  EXPECT_EQ(Ok(program.Run())[0].item(), 4);
  EXPECT_EQ(Ok(program.Run({}, {.state = &clone}))[0].item(), 20);
  Ok(state.BlendFrom(clone, 0.25));
  EXPECT_EQ(Ok(program.Run())[0].item(), 8);
  Ok(state.CopyFrom(clone));
  EXPECT_EQ(Ok(program.Run())[0].item(), 20);
}

TEST_F(StateTest, AFailedCopyChangesNothing) {
  State source = Ok(state.Clone());
  Ok(source.Set("w", Tensor(kFloat32, {2, 2})));
  graph.Variable("z", {}, Zeros());
  EXPECT_THAT(state.CopyFrom(source), FailsWith("holds no \"z\""));
  EXPECT_TRUE(Near(Ok(state.Get("w")), {1, 1, 1, 1}));
}

TEST_F(StateTest, GraphsOnOneStateShareParametersByName) {
  Graph other(state);
  EXPECT_TRUE(Near(Compute(other, {other.Parameter("w", {2, 2}, Zeros())})[0], {1, 1, 1, 1}));
  Graph misshapen(state);
  misshapen.Parameter("w", {3}, Zeros());
  EXPECT_THAT(misshapen.status(), FailsWith("not float32[3]"));
}

}  // namespace
}  // namespace pullback
