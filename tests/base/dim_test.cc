#include <random>

#include "support/testing.h"

namespace pullback {
namespace {

TEST(Dim, EqualExpressionsCompareEqual) {
  const Dim a = "a";
  const Dim b = "b";
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(a * b * 6 / (2 * b), 3 * a);
  EXPECT_EQ((2 * a + 5) / 2, a + 2);
  EXPECT_EQ(MinDim(a, a + 1), a);
  EXPECT_EQ(MaxDim(a / 2, 0), a / 2);
  EXPECT_NE(a / 2 * 2, a);
}

TEST(Dim, BindsSomeNamesAndKeepsTheOthers) {
  const Dim area = Dim("height") * "width" + 1;
  EXPECT_THAT(area.Names(), testing::ElementsAre("height", "width"));
  EXPECT_EQ(area.Bind({{"height", 3}}).ToString(), "3*width+1");
  EXPECT_EQ(area.Bind({{"height", 3}, {"width", 5}}), 16);
}

TEST(Dim, RandomExpressionsAgreeWithIntegersAndSurviveText) {
  std::mt19937 random(1);
  const DimBindings bindings = {{"a", 7}, {"b", 0}, {"c", 12}};
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::pair<Dim, Dim>> pool = {{"a", 7}, {"b", 0}, {"c", 12}, {2, 2}, {-3, -3}};
    for (int step = 0; step < 5; ++step) {
      const auto [x, x_size] = pool[random() % pool.size()];
      const auto [y, y_size] = pool[random() % pool.size()];
      const std::vector<std::pair<Dim, Dim>> choices = {{x + y, x_size + y_size},
                                                        {x - y, x_size - y_size},
                                                        {x * y, x_size * y_size},
                                                        {x / y, x_size / y_size},
                                                        {MinDim(x, y), MinDim(x_size, y_size)},
                                                        {MaxDim(x, y), MaxDim(x_size, y_size)}};
      const size_t choice = random() % choices.size();
      if (choice != 3 || y_size != 0) pool.push_back(choices[choice]);
    }
    const auto& [dim, size] = pool.back();
    EXPECT_EQ(dim.Bind(bindings).size(), size.size()) << dim.ToString();
    EXPECT_EQ(Ok(Dim::Parse(dim.ToString())).Bind(bindings).size(), size.size()) << dim.ToString();
  }
}

TEST(Dim, BoundsOnQuotientsHoldForEverySize) {
  const Dim n = "n";
  EXPECT_EQ(MaxDim((n + 1) / 2 * 2, n), (n + 1) / 2 * 2);
  std::mt19937 random(2);
  const auto small = [&] { return static_cast<int64_t>(random() % 7) - 3; };
  const auto term = [&](const Dim& x) { return (x * small() + small()) / (small() + 4) * small(); };
  for (int trial = 0; trial < 1000; ++trial) {
    const Dim a = term(n) + MinDim(term(term(n)), small()) * small() + n * small();
    const Dim b = MaxDim(term(n), term(n));
    const Dim least = MinDim(a, b);
    for (int64_t size = 0; size < 12; ++size) {
      const DimBindings at = {{"n", size}};
      ASSERT_EQ(least.Bind(at), MinDim(a.Bind(at), b.Bind(at))) << a << " and " << b;
    }
  }
}

TEST(Dim, ARealNumberIsRoundedStepByStep) {
  const Dim scaled = Ok(Dim::Parse("floor(single(fmul(float(n), 0.699999988079071)))"));
  EXPECT_EQ(Ok(Dim::Parse(scaled.ToString())), scaled);
  EXPECT_EQ(scaled.Bind({{"n", 10}}), 7);
  EXPECT_EQ(Ok(Dim::Parse("floor(fmul(float(n), 0.699999988079071))")).Bind({{"n", 10}}), 6);
  EXPECT_EQ(Ok(Dim::Parse("ceil(fdiv(fadd(float(n), -3), 2))")), (Dim("n") - 2) / 2);
  EXPECT_THAT(Dim::Parse("float(n)"), FailsWith("floor, ceil or round"));
  EXPECT_THAT(Dim::Parse("floor(n)"), FailsWith("a real number"));
}

TEST(Dim, BadTextIsRefusedWithItsPlace) {
  EXPECT_THAT(Dim::Parse("2*(n"), FailsWith("expected ')' at character 5"));
  EXPECT_THAT(Dim::Parse("3.5"), FailsWith("at character 2"));
  EXPECT_THAT(Dim::Parse("n/0"), FailsWith("divides by 0"));
  EXPECT_THAT(Dim::Parse(std::string(5000, '(')), FailsWith("limited to"));
}

}  // namespace
}  // namespace pullback
