// A zero of selection hides whatever it meets, in every mode and at every order.
#include <numeric>

#include "base/type.h"
#include "graph/function.h"
#include "passes/simplify.h"
#include "support/plans.h"
#include "support/testing.h"

namespace pullback {
namespace {

using Function = std::function<Value(Value)>;
using enum JacobianMode;

class Selection : public GraphTest {
 protected:
  Value Wide(const Numbers& values) { return Vector(values, kFloat64); }

  // For a scalar y, by every way to a gradient.
  void ExpectGradient(Value y, Value x, const Numbers& expected) {
    EXPECT_TRUE(Gives(Grad(y, x), expected)) << "Grad";
    EXPECT_TRUE(Gives(Jacobian(y, x, kForward), expected)) << "forward";
    EXPECT_TRUE(Gives(Jacobian(y, x, kReverse), expected)) << "reverse";
    const Numbers ones(expected.size(), 1);
    const Value along_all = Data(internal::ToExtents(x.shape()), ones, x.dtype());
    EXPECT_TRUE(Gives(Jvp(y, x, along_all), {std::reduce(expected.begin(), expected.end())}, 1e-5));
  }

  void ExpectHessian(Value y, Value x, const Numbers& expected) {
    for (const Value gradient : {Grad(y, x), Jacobian(y, x, kForward)}) {
      EXPECT_TRUE(Gives(Jacobian(gradient, x, kForward), expected)) << "forward over";
      EXPECT_TRUE(Gives(Jacobian(gradient, x, kReverse), expected)) << "reverse over";
    }
    const SparseDerivative sparse = SparseHessian(y, x);
    EXPECT_TRUE(Near(Densified(sparse.pattern, Compute(graph, {sparse.values})[0]), expected));
  }

  PlanSummary PlanOf(Value value) {
    return Ok(Ok(Compile(graph, {value}, {.fuse = false})).Summarize());
  }
};

// The same function, as it is and inside each op that holds a subgraph.
std::vector<Function> Wrappings(const Function& f) {
  const auto on_first = [f](const Values& in) { return Values{f(in[0])}; };
  return {
      f,
      [=](Value x) { return Checkpoint({x}, on_first)[0]; },
      [=](Value x) { return Select(Vmap(Stack({x, x}), f), 0, 1); },
      [=](Value x) {
        return Cond(Not(Any(x == 77)), [&] { return on_first({x}); }, [&] { return Values{x}; })[0];
      },
      [=](Value x) {
        const auto step = [&](const Values& c, const Values&) { return ScanResult{on_first(c)}; };
        return Scan({x}, {}, step, {.length = 1}).carries[0];
      },
      [=](Value x) {
        const auto step = [&](const Values&, const Values& rows) {
          return ScanResult{{}, on_first(rows)};
        };
        return Select(Scan({}, {Stack({x, x})}, step).outputs[0], 0, 1);
      },
      [=](Value x) {
        return While(
            {x, Sum(ZerosLike(x))}, [](const Values& now) { return now[1] < 1; },
            [&](const Values& now) { return Values{f(now[0]), now[1] + 1}; },
            {.max_iterations = 2})[0];
      }};
}

TEST_F(Selection, EveryKindHidesAnInfiniteSlopeBehindIt) {
  const Value x = Wide({4, 0});
  const Value mask = Wide({1, 0});
  const std::vector<Function> keep_the_first = {
      [&](Value y) { return Where(mask > 0, y, 0); },
      [&](Value y) { return mask * y; },
      [&](Value y) { return y * Cast(mask > 0, kFloat64); },
      [&](Value y) { return ReduceLoss(y, {mask, LossReduce::kNone}); },
      [&](Value y) { return Broadcast(MatMul(mask, y), {2}) / 2; },
      [&](Value y) {
        return MatMul(graph.Constant(MakeTensor({2, 2}, {0, 0, 1, 0}, kFloat64)), y);
      },
      [](Value y) { return Relu(y - 1); },
      [](Value y) { return Maximum(y, 1); },
      [](Value y) { return Clip(y, 1, 9); },
      [](Value y) { return Broadcast(Max(y), {2}) / 2; },
      [](Value y) { return Pad(Slice(y, {.stop = 1}), {1}, {0}); },
      [](Value y) { return Broadcast(Select(CumSum(y), 0, 0), {2}) / 2; },
      [](Value y) { return Broadcast(Gather(y, 0), {2}) / 2; }};
  for (int kind = 0; const Function& select : keep_the_first) {
    SCOPED_TRACE("kind " + std::to_string(kind++));
    const Value y = Sum(select(Sqrt(x)));
    ExpectGradient(y, x, {0.25, 0});
    ExpectHessian(y, x, {-1.0 / 32, 0, 0, 0});
  }
}

TEST_F(Selection, ReachesIntoAndOutOfSubgraphs) {
  const Value x = Wide({4, -1});
  const Value mask = Wide({1, 0});
  const std::vector<Function> selections = {[&](Value y) { return Where(mask > 0, y, 0); },
                                            [&](Value y) { return MulOrZero(mask, y); }};
  for (const Function& select : selections) {
    Values all;
    for (const Function& root : Wrappings(Sqrt)) all.push_back(select(root(x)));
    for (const Function& selected : Wrappings(select)) all.push_back(selected(Sqrt(x)));
    for (int way = 0; const Value y : all) {
      SCOPED_TRACE("way " + std::to_string(way++));
      ExpectGradient(Sum(y), x, {0.25, 0});
      EXPECT_TRUE(Gives(Hessian(Sum(y), x), {-1.0 / 32, 0, 0, 0}));
      EXPECT_TRUE(Gives(Grad(Sum(Grad(Sum(y), x)), x), {-1.0 / 32, 0}));
    }
  }
}

TEST_F(Selection, AZeroSeedHidesWhatItMeets) {
  const Value x = Wide({4, 0});
  for (const Function& root : Wrappings(Sqrt)) {
    const Value y = root(x);
    EXPECT_TRUE(Gives(Grad(y, x, {.upstream = Wide({2, 0})}), {0.5, 0}));
    EXPECT_TRUE(Gives(Jvp(y, x, Wide({2, 0})), {0.5, 0}));
    EXPECT_TRUE(Gives(Jacobian(y, x, kForward), {0.25, 0, 0, kInf}));
    EXPECT_TRUE(Gives(Jacobian(y, x, kReverse), {0.25, 0, 0, kInf}));
  }
}

TEST_F(Selection, PassesThroughAGradientOfTheUsersOwn) {
  const Value x = Wide({4, 0});
  const Value root = CustomGradient(
      {x}, [](const Values& in) { return Values{Sqrt(in[0])}; },
      [](const Values&, const Values& y, const Values& g) { return Values{g[0] / (2 * y[0])}; })[0];
  ExpectGradient(Select(root, 0, 0), x, {0.25, 0});
  EXPECT_TRUE(Gives(Jvp(Cos(root), x, Wide({0, 1})), {0, kNan}));
}

TEST_F(Selection, AnUnusedCarryHidesItsSlope) {
  const Value x = Scalar(2, kFloat64);
  const auto step = [](const Values& c, const Values&) {
    return ScanResult{{c[0] - 1, Sqrt(c[0] - 1)}};
  };
  ExpectGradient(Scan({x, x}, {}, step, {.length = 2}).carries[0], x, {1});
  // Only the last root is not used.
  const auto lagging = [](const Values& c, const Values&) {
    return ScanResult{{c[0] - 1, Sqrt(c[0] - 1), c[1]}};
  };
  ExpectGradient(Scan({x, x, x}, {}, lagging, {.length = 2}).carries[2], x, {0.5});
}

TEST_F(Selection, AFlatSideOrAFactorHidesASlopeAheadOfIt) {
  const Value x = Wide({4, -1});
  for (const Value y : {Sqrt(Relu(x)), Sqrt(Wide({1, 0}) * x)}) {
    ExpectGradient(Sum(y), x, {0.25, 0});
  }
}

TEST_F(Selection, ARowOfWeightZeroHidesItsNanFromTheWeights) {
  const Value w = graph.Parameter("w", {2}, Ones());
  const Value loss = SquaredError(MatMul(Data({2, 2}, {1, 2, kNan, kNan}), w), Vector({0, 0}),
                                  {.weights = Vector({1, 0})});
  ExpectGradient(loss, w, {6, 12});
  ExpectHessian(loss, w, {2, 4, 4, 8});
  Compute(graph, {Minimize(loss, Sgd{0.5})}, {}, {.check_finite = true});
  EXPECT_TRUE(Near(Ok(graph.state().Get("w")), {-2, -5}));
}

TEST_F(Selection, AnExampleOfWeightZeroIsAsIfAbsentInEveryLayer) {
  int count = 0;
  const auto weights = [&](const Extents& shape) {
    ++count;
    return graph.Parameter("p" + std::to_string(count), RandomTensor(shape, count, kFloat64));
  };
  const Values p = {weights({3, 4, 20}), weights({2, 20, 20}), weights({20}),   weights({20, 80}),
                    weights({20, 80}),   weights({80}),        weights({20, 3})};
  const auto loss = [&](Value x, Value example_weights) {
    Value h = MaxPool(Relu(Conv(x, p[0], {.padding = SamePadding()})));
    h = LayerNorm(Gelu(Conv(h, p[1], {.stride = {2}})), p[2], p[2]);
    h = h + Attention(h, h, h, {.causal = true});
    h = Lstm(MoveAxis(h, 1, 0), {p[3], p[4], p[5]}).hidden;
    return SparseSoftmaxCrossEntropy(MatMul(h, p[6]), Cast(ZerosLike(example_weights), kInt64),
                                     {.weights = example_weights});
  };
  const Value clean = Data(RandomTensor({19, 12, 4}, 0, kFloat64));
  const Value spoilt =
      loss(Pad(clean, {0, 0, 0}, {1, 0, 0}, {.fill = kNan}), Pad(Wide(Numbers(19, 1)), {0}, {1}));
  const auto derivatives = [&](Value y) {
    const Values gradients = Grad(y, p);
    Values all = Jvp(gradients, p, p);
    all.insert(all.end(), gradients.begin(), gradients.end());
    return Compute(graph, all);
  };
  const std::vector<Tensor> expected = derivatives(loss(clean, Wide(Numbers(19, 1))));
  for (size_t i = 0; const Tensor& actual : derivatives(spoilt)) {
    EXPECT_TRUE(Near(actual, expected[i].ToDoubles(), 1e-9)) << i;
    ++i;
  }
}

TEST_F(Selection, AMaskedKeyIsAsIfAbsent) {
  for (const int64_t length : {3, 40}) {
    const Value queries = Data(RandomTensor({length, 8}, 1));
    const Value seen = Data(RandomTensor({length - 1, 8}, 2));
    const Value all = Pad(seen, {0, 0}, {1, 0}, {.fill = kNan});
    const Value allowed = Pad(Vector(Numbers(length - 1, 1)), {0}, {1}) > 0;
    const std::vector<Tensor> expected =
        Compute(graph, Grad(Sum(Square(Attention(queries, seen, seen))), Values{queries, seen}));
    for (const Value mask :
         {allowed, Broadcast(allowed, {length, length}), Where(allowed, 0.0, -kInf)}) {
      const Value y = Sum(Square(Attention(queries, all, all, {.mask = mask})));
      EXPECT_TRUE(Gives(Grad(y, queries), expected[0].ToDoubles(), 1e-5));
      EXPECT_TRUE(Gives(Grad(y, seen), expected[1].ToDoubles(), 1e-5));
    }
    // The last query alone may see the last key.
    const auto causal = [&](Value keys) {
      const Value y = Attention(queries, keys, queries, {.causal = true});
      return Grad(Sum(Square(Slice(y, {.stop = -1}))), queries);
    };
    EXPECT_TRUE(Gives(causal(all),
                      Compute(graph, {causal(Pad(seen, {0, 0}, {1, 0}))})[0].ToDoubles(), 1e-5));
  }
}

TEST_F(Selection, ASingularMatrixThatNothingUsesIsAsIfAbsent) {
  const Value a = Data({2, 2, 2}, {2, 0, 0, 4, 1, 1, 1, 1});
  const Value b = Vector({2, 4});
  const Value y = Sum(Select(Solve(a, b), 0, 0));
  ExpectGradient(y, b, {0.5, 0.25});
  ExpectGradient(y, a, {-0.5, -0.5, -0.25, -0.25, 0, 0, 0, 0});
}

TEST_F(Selection, APixelThatNoSelectedOutputReadsIsAsIfAbsent) {
  const Value x = Data({1, 4, 1}, {1, 2, 3, kNan});
  const Value w = Data({2, 1, 1}, {1, 1});
  ExpectGradient(Sum(Square(Slice(Conv(x, w), {.axis = 1, .stop = 2}))), w, {26, 42});
}

TEST_F(Selection, AFactorOfZeroStillHasItsOwnDerivative) {
  const Value x = Wide({2, 3});
  const Value factor = Wide({0, 0});
  const Value matrix = Data({2, 2}, {1, 0, 0, 1}, kFloat64);
  for (const Function& cube : Wrappings([&](Value v) { return MatMul(matrix, v * v * v); })) {
    const Value slope = Grad(Sum(factor * cube(x)), x);
    ExpectGradient(Sum(slope), factor, {12, 27});
    ExpectGradient(Sum(Grad(Sum(slope), x)), factor, {12, 18});
    ExpectGradient(Sum(Jvp(slope, x, OnesLike(x))), factor, {12, 18});
    ExpectGradient(Sum(Jvp(cube(x), x, factor)), factor, {12, 27});
    ExpectGradient(Sum(Grad(cube(x), x, {.upstream = factor})), factor, {12, 27});
  }
}

TEST_F(Selection, ARowOfWeightZeroStillHasAMixedDerivative) {
  const Value w = Wide({1, 1});
  const Value rows = Wide({1, 0});
  const Value loss = Sum(rows * Square(MatMul(Data({2, 2}, {1, 2, 3, 4}, kFloat64), w)));
  ExpectGradient(Sum(Grad(loss, w)), rows, {18, 98});
}

TEST_F(Selection, ASmoothGradientHasNoMasks) {
  const Value x = Vector({1, 2, 3});
  const Value w = graph.Parameter("w", {3, 3}, Ones());
  const auto step = [&](const Values& c, const Values&) {
    return ScanResult{{c[0] + 0.1 * Tanh(MatMul(c[0], w)) / Sum(Exp(c[1])), c[1] * Sin(c[0])}};
  };
  const Values last = Scan({x, x}, {}, step, {.length = 5}).carries;
  const Values gradient = {Grad(Sum(Square(last[0]) * last[1]), w)};
  const internal::OpsPtr ops = graph.builder().ops();
  const internal::Function primitives = internal::Simplify(
      internal::Expand(internal::ExtractFunction(graph.builder(), gradient), {}, ops), false, ops);
  EXPECT_FALSE(internal::AnyNode(primitives, [](const internal::Node& node) {
    return node.op->name == "MulOrZero" || node.types[0].dtype == kBool;
  }));
}

TEST_F(Selection, AMaskIsAppliedOnceForAChainOfProducts) {
  const Value x = Vector({1, 2, 3});
  const PlanSummary plan = PlanOf(Grad(Sum(Where(x > 1, Sin(Exp(Log(Sqrt(x)))), 0)), x));
  EXPECT_EQ(Count(plan, "Where"), 1);
  EXPECT_EQ(Count(plan, "MulOrZero"), 0);
}

}  // namespace
}  // namespace pullback
