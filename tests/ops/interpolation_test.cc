#include "pullback/ops/interpolation.h"

#include <algorithm>

#include "support/testing.h"

namespace pullback {
namespace {

using enum Interpolation;

class Curves : public GraphTest {
 protected:
  Value Wide(const Numbers& values) { return Vector(values, kFloat64); }

  const Numbers knot_numbers = {0, 1, 1.5, 3, 4, 7};
  const Numbers value_numbers = {0, 0.1, 2, 2, -1, 5};
  const Value knots = Wide(knot_numbers);
  const Value values = Wide(value_numbers);
};

TEST_F(Curves, SearchesMatchTheStandardLibraryAtEveryLength) {
  Numbers sorted;
  const Numbers wanted = {-kInf, 0, 0.5, 1, 2, 3, 4, 5, 6, 7, 8, kInf};
  for (int n = 0; n <= 18; sorted.push_back(n++ >> 1)) {
    Numbers expected;
    for (const double x : wanted) {
      expected.push_back(static_cast<double>(std::ranges::lower_bound(sorted, x) - sorted.begin()));
      expected.push_back(static_cast<double>(std::ranges::upper_bound(sorted, x) - sorted.begin()));
    }
    const Value table = Vector(sorted);
    const Value x = Vector(wanted);
    const Value both = Stack({SearchSorted(table, x), SearchSorted(table, x, {.right = true})}, 1);
    EXPECT_TRUE(Near(Compute(graph, {both})[0], expected)) << n;
  }
}

TEST_F(Curves, NanIsLargestAsInSort) {
  const Value table = Sort(Vector({kNan, 1, kInf, kNan}));
  EXPECT_TRUE(Gives(SearchSorted(table, Vector({kNan, kInf})), {2, 1}));
  EXPECT_TRUE(Gives(SearchSorted(table, Vector({kNan, kInf}), {.right = true}), {4, 2}));
}

// The values are those of SciPy's CubicSpline with natural ends, and of its PchipInterpolator.
TEST_F(Curves, CubicsMatchSciPy) {
  const Value x = Wide({0.25, 1.2, 2, 3.5, 6});
  EXPECT_TRUE(Gives(Interpolate(x, knots, values, {kCubic}),
                    {-0.30138566790352506, 0.8065721706864561, 3.0959595959595956,
                     0.41314935064935066, 1.1834673263244693},
                    1e-14));
  EXPECT_TRUE(Gives(Interpolate(x, knots, values, {kMonotone}),
                    {0.005414012738853504, 0.7844840764331208, 2, 0.5, 0.8888888888888886}, 1e-14));
  EXPECT_TRUE(Gives(Interpolate(Wide({0.5, 1.05}), Wide({0, 1, 1.1}), Wide({0, 1, 0}), {kMonotone}),
                    {0.875, 0.6375}, 1e-14));
}

TEST_F(Curves, EveryMethodMeetsTheKnotsAndHoldsTheEnds) {
  for (const Interpolation method : {kLinear, kCubic, kMonotone}) {
    EXPECT_TRUE(Gives(Interpolate(knots, knots, values, {method}), value_numbers, 0));
    const Value x = Wide({-kInf, 8, kInf});
    const Value y = Interpolate(x, knots, values, {method});
    EXPECT_TRUE(Gives(Concat({y, Grad(Sum(y), x)}, 0), {0, 5, 5, 0, 0, 0}, 0));
    EXPECT_TRUE(Gives(Interpolate(Wide({kNan}), knots, values, {method}), {kNan}));
    EXPECT_TRUE(Gives(Interpolate(Wide({-1, 1, 3}), Wide({0, 2}), Wide({1, 5}), {method, true}),
                      {-1, 3, 7}));
  }
}

TEST_F(Curves, AKnotHasTheSlopeOfThePieceAfterIt) {
  const Value x = Wide({0, 1, 7});
  EXPECT_TRUE(Gives(Grad(Sum(Interpolate(x, knots, values)), x), {0.1, 3.8, 2}));
}

TEST(Interpolate, GradcheckOfEveryMethodWithNamedSizes) {
  const Numbers x = {-0.5, 0.25, 1.2, 2, 3.5, 8};
  const Numbers knots = {0, 1, 1.5, 3, 4};
  const Numbers values = {0, 0.5, 2, 2.5, -1};
  for (const Interpolation method : {kLinear, kCubic, kMonotone}) {
    Graph graph;
    const Value y =
        Interpolate(graph.Input("x", kFloat64, {"m"}), graph.Input("knots", kFloat64, {"n"}),
                    graph.Input("values", kFloat64, {"n"}), {method, true});
    const GradientReport report =
        Ok(CheckGradients(graph, {y}, {{"x", x}, {"knots", knots}, {"values", values}}));
    EXPECT_TRUE(report.passed) << report.ToString();
  }
}

TEST_F(Curves, BadKnotsAreRefused) {
  for (const Numbers& bad : {Numbers{0, 1, 1}, {0, 2, 1}, {0, kNan, 2}, {0, 1, kInf}}) {
    EXPECT_THAT(RunStatus(Interpolate(0.5, Wide(bad), Wide({1, 2, 3}))),
                FailsWith("the knots must be finite and increase"));
  }
  Interpolate(0.5, Wide({1}), Wide({1}));
  EXPECT_THAT(graph.status(), FailsWith("needs two knots or more"));
}

}  // namespace
}  // namespace pullback
