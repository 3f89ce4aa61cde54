#include "support/testing.h"

namespace pullback {
namespace {

// Residual blocks with dropout, whose activations are most of a step's memory.
class MemoryBudget : public testing::Test {
 protected:
  MemoryBudget() {
    Value h = graph.Input("x", kFloat32, {"batch", 16});
    for (int i = 0; i < 24; ++i) {
      const NameScope scope(graph, std::to_string(i));
      const Value wide = Tanh(layers::Dense("up", layers::LayerNorm("norm", h), 64));
      h += layers::Dense("down", Dropout(wide * Sigmoid(wide), {.rate = 0.1}), 16);
      // A sum over the rows, so that no tile goes through the whole network alone.
      h -= Mean(h, {.axes = {0}, .keep_dims = true});
    }
    loss = Mean(Square(h));
  }

  int64_t Bytes(const Values& outputs, std::optional<int64_t> budget) const {
    const PlanSummary plan =
        Ok(Ok(Compile(graph, outputs, {.training = true, .memory_budget = budget}))
               .Summarize({{"batch", 2048}}));
    return plan.arena_bytes + plan.scratch_bytes;
  }

  Values Gradients() const {
    Values parameters;
    for (const NamedValue& parameter : graph.parameters()) parameters.push_back(parameter.value);
    return Grad(loss, parameters);
  }

  Graph graph;
  Value loss;
};

TEST_F(MemoryBudget, IsMetWithTheSameGradients) {
  const Values gradients = Gradients();
  const int64_t budget = Bytes(gradients, {}) / 3;
  EXPECT_LE(Bytes(gradients, budget), budget);

  const Tensor x = RandomTensor({2048, 16}, 1);
  const auto run = [&](std::optional<int64_t> bytes) {
    const State state = Ok(graph.state().Clone());
    return Ok(Ok(Compile(graph, gradients, {.training = true, .memory_budget = bytes}))
                  .Run({{"x", x}}, {.state = &state}));
  };
  const std::vector<Tensor> expected = run({});
  for (size_t i = 0; const Tensor& actual : run(budget)) {
    EXPECT_TRUE(Near(actual, expected[i].ToDoubles(), 1e-4)) << i;
    ++i;
  }
}

TEST_F(MemoryBudget, CostsOnlyWhatItMust) {
  const Values step = {Minimize(loss, Adam())};
  const int64_t plain = Bytes(step, {});
  EXPECT_EQ(Bytes(step, plain), plain);
  EXPECT_THAT(Bytes(step, plain * 4 / 5),
              testing::AllOf(testing::Le(plain * 4 / 5), testing::Gt(plain / 2)));
}

TEST_F(MemoryBudget, ThatCannotBeMetIsRefusedWithWhatIsNeeded) {
  const Program program =
      Ok(Compile(graph, Gradients(), {.training = true, .memory_budget = 100000}));
  EXPECT_THAT(program.Summarize({{"batch", 2048}}),
              FailsWith("the memory budget is 0.1 MB, but even with values computed again"));
}

}  // namespace
}  // namespace pullback
