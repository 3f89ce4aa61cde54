#include "pullback/routine.h"

#include <thread>

#include "support/testing.h"

namespace pullback {
namespace {

// The small one is one piece of machine code, and the large one needs a workspace.
TEST(Routine, TakesNewAddressesInEachCallOnManyThreads) {
  for (const int size : {3, 5000}) {
    Graph graph;
    const Value x = graph.Input("x", kFloat64, {size});
    graph.Input("unused", kFloat64, {});
    const Value scale = graph.Input("scale", kFloat64, {});
    const Value y = Sum(scale * Square(x));
    const Routine routine = Ok(CompileRoutine(graph, {y, Grad(y, x)}));
    std::vector<std::jthread> threads;
    for (const double factor : {1, 2, 3, 4}) {
      threads.emplace_back([=] {
        for (int i = 0; i < 200; ++i) {
          const Numbers given(size, i);
          Numbers gradient(size);
          double sum = 0;
          Ok(routine.Run({given.data(), &sum, &factor}, {&sum, gradient.data()}));
          ASSERT_EQ(sum, factor * size * i * i);
          ASSERT_EQ(gradient, Numbers(size, 2 * factor * i));
        }
      });
    }
  }
}

TEST(Routine, ReadsTheStateAsItIsNow) {
  Graph graph;
  const Value w = graph.Parameter("w", Tensor::Scalar(2.0));
  const Routine routine = Ok(CompileRoutine(graph, {w * graph.Input("x", kFloat64, {}) + 1}));
  Ok(graph.state().Set("w", Tensor::Scalar(5.0)));
  const double x = 3;
  double y = 0;
  Ok(routine.Run({&x}, {&y}));
  EXPECT_EQ(y, 16);
}

TEST(Routine, ReportsWhatFails) {
  Graph graph;
  const Value x = graph.Input("x", kFloat64, {});
  const double negative = -1;
  double y = 0;
  const Routine checked = Ok(CompileRoutine(graph, {2 * Check(x, x > 0, "not positive")}));
  EXPECT_THAT(checked.Run({&negative}, {&y}), FailsWith("not positive"));
  EXPECT_THAT(checked.Run({}, {&y}), FailsWith("has 1 inputs and 1 outputs, not 0 and 1"));
  EXPECT_THAT(
      Ok(CompileRoutine(graph, {2 * Log(x)}, {.check_finite = true})).Run({&negative}, {&y}),
      FailsWith("Log"));
  EXPECT_THAT(CompileRoutine(graph, {graph.Input("rows", kFloat64, {"n"})}),
              FailsWith("named dimensions"));
}

}  // namespace
}  // namespace pullback
