#include <thread>

#include "graph/state_store.h"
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

// The readers overlap on purpose: each holds the state until the next has it, or has had its
// chance.
TEST(AStatesLock, LetsAWriterInBetweenReadersThatOverlap) {
  Graph graph;
  graph.Variable("v", {}, Zeros());
  State state = graph.state();
  std::atomic<int> entries = 0;
  const auto read = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const auto lock = state.store().LockToRead();
      const int own = ++entries;
      for (int i = 0; i < 200 && entries == own; ++i) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
  };
  const std::array readers = {std::jthread(read), std::jthread(read), std::jthread(read)};
  while (entries < 10) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) Ok(state.Set("v", Tensor::Scalar(static_cast<float>(i))));
  EXPECT_EQ(Ok(state.Get("v")).item(), 9);
}

TEST_F(StateTest, RunsSeeEachWriteWholeAndStatesBlendBothWaysAtOnce) {
  const Value large = graph.Variable("large", {20000}, Zeros());
  const Program spread = Ok(Compile(graph, {Max(large) - Min(large)}, {.threads = 1}));
  State other = Ok(state.Clone());
  const auto run = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      EXPECT_EQ(Ok(spread.Run())[0].item(), 0);
      Ok(other.BlendFrom(state, 0.5));
    }
  };
  const std::array runners = {std::jthread(run), std::jthread(run), std::jthread(run)};
  for (int i = 0; i < 30; ++i) {
    Ok(state.Set("large", MakeTensor({20000}, Numbers(20000, i))));
    Ok(state.BlendFrom(other, 0.5));
  }
}

// NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
TEST(WhatIsMovedFrom, GivesAnErrorOrStillWorks) {
  Graph graph;
  const Value w = graph.Parameter("w", {}, Ones());
  Graph second = std::move(graph);
  Graph third;
  third = std::move(second);
  for (Graph* empty : {&graph, &second}) {
    const NameScope scope(*empty, "scope");
    const Value x = empty->Input("x", kFloat32, {});
    EXPECT_THAT(Compile(*empty, {x + 1}), FailsWith("has been moved from"));
    EXPECT_THAT(empty->parameters(), testing::IsEmpty());
    EXPECT_THAT(empty->state().Names(), testing::IsEmpty());
  }

  Program program = Ok(Compile(third, {w}));
  const Program kept = std::move(program);
  EXPECT_THAT(program.Run(), FailsWith("has been moved from"));
  EXPECT_EQ(Ok(kept.Run())[0].item(), 1);

  State state = third.state();
  const State same = std::move(state);
  EXPECT_EQ(state.Names(), same.Names());
}
// NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)

TEST(AProgramThatOutlivesItsGraph, TakesInputsByTheirValues) {
  auto graph = std::make_unique<Graph>();
  const Value x = graph->Input("an input with a name too long for a small string", kFloat32, {});
  const Program program = Ok(Compile(*graph, {2 * x}));
  graph.reset();
  Graph in_the_freed_memory;
  in_the_freed_memory.Input("y", kFloat32, {});
  EXPECT_EQ(Ok(program.Run({{x, Tensor::Scalar(3.0F)}}))[0].item(), 6);
}

}  // namespace
}  // namespace pullback
