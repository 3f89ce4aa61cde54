#include <cmath>

#include "support/testing.h"

namespace pullback {
namespace {

class LongAttention : public GraphTest {
 protected:
  Value Random(const Extents& shape, DType dtype = kFloat64) {
    return Data(RandomTensor(shape, ++seed_, dtype, -2, 2));
  }
  // 0 where key ≤ query + offset, and `hidden` elsewhere.
  Value Band(int64_t queries, int64_t keys, int64_t offset, double hidden) {
    return Where(Tril(Data(MakeTensor({queries, keys}, Numbers(queries * keys, 1))), offset) > 0,
                 graph.Full({}, 0, kFloat64), hidden);
  }

  // The result and its gradients equal those of the formula, written out.
  void ExpectTheFormula(const Values& x, Value bias, const AttentionOptions& options,
                        double tolerance = 1e-11) {
    const Value scores = MatMul(x[0], x[1], {.transpose_b = true}) / std::sqrt(x[0].dim(-1).size());
    const Value plain = MatMul(Softmax(bias.ok() ? scores + bias : scores), x[2]);
    const auto with_gradients = [&](Value y) {
      Values all = Grad(Sum(Sin(y)), x);
      all.push_back(y);
      return all;
    };
    const std::vector<Tensor> expected = Compute(graph, with_gradients(plain));
    const Values blocked = with_gradients(Attention(x[0], x[1], x[2], options));
    for (const std::string& set : InstructionSets()) {
      const std::vector<Tensor> actual = Compute(graph, blocked, {}, {.instruction_set = set});
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), tolerance)) << set << " " << i;
      }
    }
    EXPECT_TRUE(SameBits(Compute(graph, blocked, {}, {.threads = 1}),
                         Compute(graph, blocked, {}, {.threads = 5})));
    // Other back ends take the expansion of the gradient.
    EXPECT_TRUE(Near(ComputePlainly(graph, {blocked[1]})[0], expected[1].ToDoubles(), tolerance));
  }

 private:
  uint64_t seed_ = 0;
};

TEST_F(LongAttention, IsTheFormulaAtRaggedSizes) {
  ExpectTheFormula({Random({2, 67, 5}), Random({2, 131, 5}), Random({2, 131, 3})}, {}, {});
  ExpectTheFormula(
      {Random({40, 17}, kFloat32), Random({200, 17}, kFloat32), Random({200, 20}, kFloat32)}, {},
      {}, 1e-4);
}

TEST_F(LongAttention, IsCausalAlsoWhereAHeadIsCutIntoParts) {
  for (const int64_t keys : {130, 520}) {
    ExpectTheFormula({Random({515, 2}), Random({keys, 2}), Random({keys, 2})},
                     Band(515, keys, 0, -kInf), {.causal = true});
  }
}

TEST_F(LongAttention, SharesKeysAndMasksAmongHeads) {
  const Values x = {Random({2, 2, 2, 33, 2}), Random({2, 2, 1, 128, 2}), Random({2, 1, 1, 128, 2})};
  for (const Extents& shape : {Extents{2, 1, 1, 1, 128}, {2, 1, 2, 33, 128}, {2, 1, 33, 1}}) {
    const Value bias = Random(shape);
    ExpectTheFormula(x, bias, {.mask = bias});
  }
}

// The first queries see no key, which gives zeros under −∞ and a mean under a finite number.
TEST_F(LongAttention, SkipsWhatAMaskHides) {
  const Values x = {Random({150, 3}), Random({220, 3}), Random({220, 3})};
  for (const double hidden : {-kInf, -3e38}) {
    const Value bias = Band(150, 220, -3, hidden);
    ExpectTheFormula(x, bias, {.mask = bias});
    const Value late = Reverse(Reverse(bias, 0), 1);
    ExpectTheFormula(x, late + Band(150, 220, 0, -kInf), {.mask = late, .causal = true});
  }
  const Value bias = Band(150, 220, 10, -kInf);
  ExpectTheFormula(x, bias, {.mask = bias == 0});
}

TEST_F(LongAttention, PaddingThatIsMaskedAndUnusedMayBeNan) {
  const Value w = Random({4, 4});
  const Value x = Random({140, 4});
  const auto gradient = [&](Value tokens) {
    const Value h = MatMul(tokens, w);
    const Value y = Attention(h, h, h, {.mask = graph.Iota(tokens.dim(0)) < 140});
    return Grad(Sum(Square(Slice(y, {.stop = 140}))), w);
  };
  EXPECT_TRUE(Gives(gradient(Pad(x, {0, 0}, {9, 0}, {.fill = kNan})),
                    Compute(graph, {gradient(x)})[0].ToDoubles(), 1e-10));
}

TEST_F(LongAttention, ANanThatAQuerySeesSpoilsItsGradient) {
  const Value queries = Random({32, 2});
  const Value keys = Pad(Random({130, 2}), {0, 0}, {1, 0}, {.fill = kNan});
  EXPECT_TRUE(
      Gives(Grad(Sum(Attention(queries, keys, Random({131, 2}))), queries), Numbers(64, kNan)));
}

TEST_F(LongAttention, HasSecondDerivativesAndExamples) {
  const Value x = Random({2, 128, 2});
  const Value direction = Random({2, 128, 2});
  const auto gradient = [](Value h) { return Grad(Sum(Square(Relu(Attention(h, h, h)))), h); };
  const Value plain = Grad(
      Sum(Square(Relu(MatMul(Softmax(MatMul(x, x, {.transpose_b = true}) / std::sqrt(2.0)), x)))),
      x);
  const std::vector<Tensor> expected = Compute(graph, {plain, Jvp(plain, x, direction)});
  const std::vector<Tensor> actual = Compute(
      graph,
      {Vmap(x, gradient), Jvp(gradient(x), x, direction), Grad(Sum(gradient(x) * direction), x)});
  EXPECT_TRUE(Near(actual[0], expected[0].ToDoubles(), 1e-10));
  EXPECT_TRUE(Near(actual[1], expected[1].ToDoubles(), 1e-10));
  EXPECT_TRUE(Near(actual[2], expected[1].ToDoubles(), 1e-10));
}

TEST_F(LongAttention, TakesMemoryInProportionToItsLength) {
  const Value x = graph.Input("x", kFloat32, {4, "n", 32});
  const Value padding = graph.Input("padding", kBool, {"n"});
  const Program program = Ok(Compile(
      graph, {Grad(Sum(Square(Attention(x, x, x, {.mask = padding, .causal = true}))), x)}));
  const auto bytes = [&](int64_t n) {
    const PlanSummary plan = Ok(program.Summarize({{"n", n}}));
    return plan.arena_bytes + plan.scratch_bytes;
  };
  EXPECT_LT(bytes(16384), 5 * bytes(4096));
}

}  // namespace
}  // namespace pullback
