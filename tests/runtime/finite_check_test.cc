#include "support/testing.h"

namespace pullback {
namespace {

class FiniteCheck : public GraphTest {
 protected:
  absl::Status Checked(Value value) { return RunStatus(value, {.check_finite = true}); }
  static std::string LineAbove(std::source_location where = std::source_location::current()) {
    return "finite_check_test.cc:" + std::to_string(where.line() - 1) + ": ";
  }
};

TEST_F(FiniteCheck, NamesTheForwardNodeAndItsLine) {
  const Value bad = Log(Vector({1, -1}));
  const std::string line = LineAbove();
  EXPECT_EQ(Checked(Sum(Tanh(bad) + 1)).message(), line + "Log: it makes a NaN");
}

TEST_F(FiniteCheck, NamesTheBackwardNodeAndLeavesTheStateWhole) {
  const Value w = graph.Parameter("w", {2}, Zeros());
  const Value root = Sqrt(w);
  const std::string line = LineAbove();
  EXPECT_EQ(Checked(Minimize(Sum(root), Adam())).message(),
            line + "derivative of Sqrt: it makes an infinity");
  EXPECT_TRUE(Near(Ok(graph.state().Get("w")), {0, 0}));
}

TEST_F(FiniteCheck, BlamesAnOverflowForTheNanThatFollows) {
  EXPECT_THAT(Checked(Sin(Exp(Vector({1000})))), FailsWith("Exp: it makes an infinity"));
}

TEST_F(FiniteCheck, BlamesTheDataForItsOwnNanButNotForAnInfiniteMask) {
  EXPECT_THAT(Checked(Exp(graph.Variable("data", {2}, FillWith(kNan)))),
              FailsWith("Variable \"data\": it holds a NaN"));
  EXPECT_THAT(Checked(Cos(Vector({-kInf}))), FailsWith("Cos: it makes a NaN"));
}

TEST_F(FiniteCheck, LooksInsideLoops) {
  const auto step = [](const Values& carries, const Values&) {
    return ScanResult{{Sqrt(carries[0]) - 1}};
  };
  EXPECT_THAT(Checked(Scan({Scalar(9)}, {}, step, {.length = 9}).carries[0]),
              FailsWith("Sqrt: it makes a NaN"));
}

TEST_F(FiniteCheck, RaisesNoAlarmForWhatIsMaskedAway) {
  const Value x = Vector({1, -1});
  EXPECT_TRUE(Checked(Grad(Sum(Where(x > 0, Log(x), 0)), x)).ok());
}

}  // namespace
}  // namespace pullback
