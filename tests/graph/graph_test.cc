#include <cmath>
#include <numeric>

#include "support/testing.h"

namespace pullback {
namespace {

using Building = GraphTest;

std::string Line(int offset, std::source_location where = std::source_location::current()) {
  return "graph_test.cc:" + std::to_string(static_cast<int>(where.line()) + offset) + ": ";
}

TEST_F(Building, AnErrorNamesTheLineTheOpTheScopeAndBothShapes) {
  const Value x = graph.Input("x", kFloat32, {"batch", 784});
  const NameScope encoder(graph, "encoder");
  const NameScope projection(graph, "proj");
  const Value w = graph.Parameter("w", {768, 10}, Zeros());
  MatMul(x, w);
  const std::string line = Line(-1);
  EXPECT_EQ(graph.status().message(),
            line + "MatMul \"encoder/proj\": inner sizes differ: [batch, 784] and [768, 10]");
}

TEST_F(Building, AnOperatorCatchesItsLineAndTheFirstErrorStays) {
  const Value three = Vector({1, 2, 3});
  const Value bad = three + Vector({1, 2});
  const std::string expected = Line(-1) + "Add: shapes do not broadcast: [3] and [2]";
  const Value later = Sum(Reshape(bad * three, {7}), {.axes = {4}});
  EXPECT_FALSE(later.ok());
  EXPECT_THAT(Compile(graph, {Grad(later, three)}), FailsWith(expected));
  EXPECT_THAT(Save(graph, "never-written.pb"), FailsWith(expected));
}

TEST_F(Building, MixedDTypesSuggestCast) {
  Vector({1}) + Vector({1}, kFloat64);
  EXPECT_THAT(graph.status(), FailsWith("dtypes differ: float32 and float64; Cast"));
}

TEST_F(Building, ALiteralTakesTheDTypeBesideIt) {
  EXPECT_EQ((2 * Vector({1}, kFloat64)).dtype(), kFloat64);
  EXPECT_EQ((Vector({1}, kInt32) + 2.0).dtype(), kInt32);
  EXPECT_EQ(Where(Vector({1}, kBool), 1.5, 0).dtype(), kFloat32);
  EXPECT_TRUE(Gives(Vector({0}, kFloat64) + 0.1, {0.1}, 0));
}

TEST_F(Building, AFractionBesideAnIntegerIsAnError) {
  Vector({4}, kInt32) * 0.5;
  EXPECT_THAT(graph.status(),
              FailsWith("the literal 0.5 does not fit the int32 value beside it; Cast"));
}

TEST_F(Building, BroadcastingThatRepeatsANamedDimensionIsAnError) {
  const Value column = graph.Input("column", kFloat32, {"batch", 1});
  const Value flat = graph.Input("flat", kFloat32, {"batch"});
  EXPECT_EQ(ToString((column - Unsqueeze(flat, 0)).shape()), "[batch, batch]");
  column - flat;
  EXPECT_THAT(graph.status(),
              FailsWith("[batch, 1] against [batch] would give [batch, batch]; Reshape"));
}

TEST_F(Building, AValueOfAnotherGraphIsAnError) {
  Graph other;
  const Value foreign = other.Input("x", kFloat32, {});
  EXPECT_THAT(Compile(graph, {foreign}), FailsWith("belongs to another graph"));
  Scalar(1) + foreign;
  EXPECT_THAT(graph.status(), FailsWith("belongs to another graph"));
}

TEST_F(Building, AnEmptyValueIsAnError) {
  Scalar(1) + Value();
  EXPECT_THAT(graph.status(), FailsWith("a Value is empty"));
}

TEST(Declaring, RefusesWhatCannotBeStored) {
  const auto error_of = [](const std::function<void(Graph&)>& declare) {
    Graph graph;
    graph.Input("taken", kFloat32, {});
    declare(graph);
    return graph.status();
  };
  EXPECT_THAT(error_of([](Graph& g) { g.Parameter("taken", {}, Zeros()); }),
              FailsWith("\"taken\" is already taken"));
  EXPECT_THAT(error_of([](Graph& g) { g.Input("", kFloat32, {}); }), FailsWith("cannot be empty"));
  EXPECT_THAT(error_of([](Graph& g) { g.Input("x", kFloat32, {-1, 3}); }),
              FailsWith("negative size"));
  EXPECT_THAT(error_of([](Graph& g) { g.Input("x", kFloat32, {"two words"}); }),
              FailsWith("not a dimension name"));
  EXPECT_THAT(error_of([](Graph& g) { g.Parameter("w", {"batch"}, Zeros()); }),
              FailsWith("cannot have named dimensions"));
  EXPECT_THAT(error_of([](Graph& g) { g.Parameter("w", {1}, Zeros(), kInt32); }),
              FailsWith("must be float"));
  EXPECT_THAT(error_of([](Graph& g) { g.Parameter("w", {1 << 30, 1 << 30, 1 << 30}, Zeros()); }),
              FailsWith("more than"));
}

TEST_F(Building, ScopesNestAndNamesCanBeFound) {
  {
    const NameScope outer(graph, "a");
    const NameScope inner(graph, "b");
    graph.Name("twice", 2 * graph.Parameter("w", {2}, Ones()));
  }
  graph.Parameter("w", {}, Ones());
  EXPECT_THAT(graph.state().Names(), testing::ElementsAre("a/b/w", "w"));
  EXPECT_TRUE(Gives(Ok(graph.Find("a/b/twice")), {2, 2}));
  EXPECT_THAT(graph.Find("twice"), FailsWith("no value named \"twice\""));
}

TEST_F(Building, RankEightWorks) {
  const Value x = Data(RandomTensor({2, 1, 2, 2, 1, 2, 3, 2}, 1));
  const Value y = Sum(Transpose(x) * 2, {.axes = {0, 2, 4, 7}});
  EXPECT_TRUE(Gives(Sum(y), Compute(graph, {2 * Sum(x)})[0].ToDoubles(), 1e-5));
}

double Variance(const Numbers& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
         static_cast<double>(values.size());
}

Numbers Initial(uint64_t seed, const std::string& name, Initializer initializer) {
  Graph graph{State(seed)};
  graph.Parameter(name, {5, 20, 200}, initializer);
  return Ok(graph.state().Get(name)).ToDoubles();
}

TEST(Initializers, HaveTheirStatedVariance) {
  EXPECT_NEAR(Variance(Initial(0, "w", GlorotUniform())) * (100 + 1000), 2, 0.06);
  EXPECT_NEAR(Variance(Initial(0, "w", HeNormal())) * 100, 2, 0.06);
  EXPECT_NEAR(Variance(Initial(0, "w", LecunNormal())) * 100, 1, 0.03);
  EXPECT_NEAR(Variance(Initial(0, "w", Normal(0, 3))), 9, 0.3);
  EXPECT_THAT(Initial(0, "w", Uniform(2, 3)),
              testing::Each(testing::AllOf(testing::Ge(2), testing::Le(3))));
}

TEST(Initializers, DependOnTheSeedAndTheNameAlone) {
  EXPECT_EQ(Initial(1, "w", HeNormal()), Initial(1, "w", HeNormal()));
  EXPECT_NE(Initial(1, "w", HeNormal()), Initial(2, "w", HeNormal()));
  EXPECT_NE(Initial(1, "w", HeNormal()), Initial(1, "v", HeNormal()));
}

}  // namespace
}  // namespace pullback
