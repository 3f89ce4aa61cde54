#include "passes/merge_loops.h"

#include "graph/function.h"
#include "passes/simplify.h"
#include "support/testing.h"

namespace pullback {
namespace {

class MergingLoops : public GraphTest {
 protected:
  // How many loops are left, those inside others included. The results must stay the same.
  int LoopsFor(const Values& outputs) {
    const std::vector<Tensor> expected = ComputePlainly(graph, outputs);
    for (size_t i = 0; const Tensor& result : Compute(graph, outputs)) {
      EXPECT_TRUE(Near(result, expected[i++].ToDoubles(), 1e-12));
    }
    const internal::Builder& builder = *outputs[0].builder();
    const internal::Function expanded =
        internal::Expand(ExtractFunction(builder, outputs), {}, builder.ops(), 1'000'000);
    int count = 0;
    AnyNode(MergeLoops(Simplify(expanded, false, builder.ops()), builder.ops()),
            [&](const internal::Node& node) {
              count += node.attributes.Has("body") ? 1 : 0;
              return false;
            });
    return count;
  }

  static Value Repeat(Value first, const std::function<Value(Value)>& step) {
    const auto body = [&](const Values& now, const Values&) { return ScanResult{{step(now[0])}}; };
    return Scan({first}, {}, body, {.length = 20}).carries[0];
  }
  Value Step(Value x) const { return Tanh(Sin(x * rate) + Exp(-x)); }

  Value start = Vector({0.1, 0.2}, kFloat64);
  Value rate = Scalar(0.7, kFloat64);
};

TEST_F(MergingLoops, ALoopAndItsForwardDerivativesRunAsOne) {
  const Value end = Repeat(start, [&](Value x) { return Step(x); });
  EXPECT_EQ(LoopsFor({end, Jacobian(end, start), Jacobian(end, rate)}), 1);
}

TEST_F(MergingLoops, AHessianTakesOneLoopEachWay) {
  const Value cost = Sum(Repeat(start, [&](Value x) { return Step(x); }));
  EXPECT_EQ(LoopsFor({cost, Grad(cost, start), Hessian(cost, start)}), 2);
}

TEST_F(MergingLoops, AWhileRunsOnceForItsValueItsTangentsAndItsTape) {
  const auto until = [&](double most) {
    return While(
        {start}, [&](const Values& x) { return Sum(x[0]) < most; },
        [&](const Values& x) { return Values{x[0] + 2 + Step(x[0])}; }, {.max_iterations = 50})[0];
  };
  const Value end = until(10);
  EXPECT_EQ(LoopsFor({end, Jacobian(end, rate), Grad(Sum(end), start)}), 2);
  EXPECT_EQ(LoopsFor({end, until(20)}), 2);
}

TEST_F(MergingLoops, NestedLoopsAndChainsOfThemMergeToo) {
  const auto inner = [&](Value x) { return Repeat(x, [&](Value y) { return Step(y); }); };
  const Value end = inner(Repeat(start, inner));
  EXPECT_EQ(LoopsFor({end, Jacobian(end, start)}), 3);
}

TEST_F(MergingLoops, CarriesThatOnlyStartEqualStayApart) {
  const auto run = [&](double drift) {
    const auto step = [&](const Values& x, const Values&) {
      return ScanResult{{Step(Step(x[0])), x[2] + x[0], x[1] + drift}, {x[1]}};
    };
    return Scan({start, start, start}, {}, step, {.length = 20}).outputs[0];
  };
  EXPECT_EQ(LoopsFor({run(1), run(2)}), 1);
}

TEST_F(MergingLoops, LoopsThatShareLittleOrNeedEachOtherAreLeft) {
  const Value first = Repeat(start, [&](Value x) { return Step(x); });
  EXPECT_EQ(LoopsFor({first, Repeat(start, [&](Value x) { return Step(x + 1); })}), 2);
  EXPECT_EQ(LoopsFor({Repeat(start, [&](Value x) { return Step(x) + first; })}), 2);
}

}  // namespace
}  // namespace pullback
