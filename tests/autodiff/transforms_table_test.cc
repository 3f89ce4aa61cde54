// The transforms, on every row of the op table.
#include "base/strided.h"
#include "graph/builder.h"
#include "ops/table/instance.h"

namespace pullback::table {
namespace {

constexpr int64_t kExamples = 3;
constexpr double kTolerance = 1e-6;

class Transforms : public testing::TestWithParam<Row> {};

TEST_P(Transforms, ForwardModeAgreesWithReverseMode) {
  const Instance instance(GetParam(), kFloat64);
  for (const Value x : instance.differentiable) {
    const Value y = instance.result + Sum(Cast(x, instance.result.dtype()));
    const std::vector<Tensor> both = instance.Run(
        instance.graph,
        {Jacobian(y, x, JacobianMode::kForward), Jacobian(y, x, JacobianMode::kReverse)});
    EXPECT_EQ(both[0].rank(), y.rank() + x.rank());
    EXPECT_TRUE(Near(both[0], both[1].ToDoubles(), kTolerance));
  }
}

TEST_P(Transforms, TheSparseJacobianAgreesWithTheDenseOne) {
  const Instance instance(GetParam(), kFloat64);
  for (const Value x : instance.differentiable) {
    const Value y = instance.result + Cast(Select(Flatten(x, 0), 0, 0), instance.result.dtype());
    const SparseDerivative sparse = SparseJacobian(y, x);
    const std::vector<Tensor> both = instance.Run(instance.graph, {sparse.values, Jacobian(y, x)});
    EXPECT_TRUE(Near(Densified(sparse.pattern, both[0]), both[1].ToDoubles(), kTolerance));
  }
}

// A row under Vmap. Bit i of `mapped` says whether input i differs between the examples.
struct Mapped {
  Mapped(const Row& row, unsigned mapped) : single(row, kFloat64) {
    Values batched;
    for (size_t i = 0; i < row.inputs.size(); ++i) {
      Draw draw = row.inputs[i];
      is_mapped.push_back((mapped >> i & 1) != 0);
      if (is_mapped[i]) draw.shape.insert(draw.shape.begin(), kExamples);
      data.push_back(is_mapped[i]
                         ? RandomTensor(draw.shape, 50 + i, draw.dtype, draw.low, draw.high)
                         : single.data[i]);
      Shape shape = internal::ToShape(draw.shape);
      if (is_mapped[i]) shape[0] = "examples";
      inputs.push_back(graph.Input("x" + std::to_string(i), draw.dtype, shape));
      if (is_mapped[i]) batched.push_back(inputs[i]);
    }
    for (size_t i = 0; i < inputs.size(); ++i) feeds.emplace_back(inputs[i], data[i]);
    outputs = Vmap(batched, [&](X rows) {
      Values x = inputs;
      for (size_t i = 0, next = 0; i < x.size(); ++i) x[i] = is_mapped[i] ? rows[next++] : x[i];
      return WithDerivatives(row.build(x), x);
    });
  }

  std::vector<Tensor> RunExample(int64_t example) const {
    std::vector<Feed> given;
    for (size_t i = 0; i < data.size(); ++i) {
      given.emplace_back(single.inputs[i],
                         is_mapped[i] ? internal::RowOf(data[i], example) : TensorView(data[i]));
    }
    return Compute(single.graph, single.WithDerivatives(), given, {.training = true});
  }

  Instance single;
  Graph graph;
  std::vector<bool> is_mapped;
  std::vector<Tensor> data;
  std::vector<Feed> feeds;
  Values inputs;
  Values outputs;
};

void ExpectLikeALoop(const Mapped& model) {
  const std::vector<Tensor> actual =
      Compute(model.graph, model.outputs, model.feeds, {.training = true});
  if (model.graph.state().step() > 0) {
    return;  // Examples draw apart, which a loop of runs cannot mimic.
  }
  for (int64_t example = 0; example < kExamples; ++example) {
    for (size_t i = 0; const Tensor& expected : model.RunExample(example)) {
      const Tensor row(internal::RowOf(actual[i++], example));
      ASSERT_EQ(row.shape(), expected.shape());
      ASSERT_TRUE(Near(row, expected.ToDoubles(), kTolerance)) << "output " << i - 1;
    }
  }
}

void ExpectGradientsCommute(const Mapped& model) {
  const Value y = model.outputs[0];
  for (size_t k = 2; const Value x : Differentiable(y, model.inputs)) {
    const Value inside = model.outputs[k++];
    const std::vector<Tensor> both =
        Compute(model.graph,
                {Grad(y, x, {.upstream = y, .zeros_if_unused = true}),
                 inside.rank() == x.rank() ? inside : Sum(inside, {{0}})},
                model.feeds, {.training = true});
    ASSERT_TRUE(Near(both[0], both[1].ToDoubles(), kTolerance));
  }
}

TEST_P(Transforms, VmapAgreesWithALoop) {
  const unsigned all = (1U << GetParam().inputs.size()) - 1;
  for (unsigned mapped = 1; mapped <= all; ++mapped) {
    if (mapped != all && !std::has_single_bit(mapped)) continue;
    SCOPED_TRACE("mapped inputs " + std::to_string(mapped));
    const Mapped model(GetParam(), mapped);
    if (model.single.graph.CountOps().contains("WithUpdates")) {
      EXPECT_THAT(model.graph.status(), FailsWith("the state cannot be updated"));
      return;
    }
    Ok(model.graph.status());
    ExpectLikeALoop(model);
    const auto has_loops = [](const Graph& graph) { return graph.CountOps().contains("Scan"); };
    EXPECT_EQ(has_loops(model.graph), has_loops(model.single.graph)) << "it lacks a batching rule";
    ExpectGradientsCommute(model);
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, Transforms, testing::ValuesIn(AllRows()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace pullback::table
