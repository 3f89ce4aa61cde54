#include "support/testing.h"

namespace pullback {
namespace {

class Literals : public GraphTest {
 protected:
  Value c = Vector({1, 0}, kBool);
  Value ones = Vector({1, 1}, kFloat64);
};

TEST_F(Literals, KeepTheirPrecisionUntilTheyMeetADType) {
  const Value chosen = Where(c, 0.1, 0.2);
  EXPECT_TRUE(Gives(chosen * ones, {0.1, 0.2}, 0));
  EXPECT_TRUE(Gives(Cast(chosen, kFloat64), {0.1, 0.2}, 0));
  EXPECT_TRUE(Gives(Concat({ones, chosen}, 0), {1, 1, 0.1, 0.2}, 0));
  EXPECT_TRUE(Gives(SquaredError(ones * 0, chosen), {0.025}, 1e-15));
  EXPECT_TRUE(Gives(chosen * Vector({1, 1}), {0.1F, 0.2F}, 0));
  EXPECT_TRUE(Gives(chosen, {0.1F, 0.2F}, 0));
}

TEST_F(Literals, KeepItThroughOtherOps) {
  const Value nested = Where(c, 0.1, Where(c, 5, 0.3));
  EXPECT_TRUE(Gives(Reverse(1 - nested * 0.7, 0) * ones, {1 - 0.3 * 0.7, 1 - 0.1 * 0.7}, 0));
  EXPECT_TRUE(Gives(Where(c, 1e300, -kInf) + ones, {1e300, -kInf}, 0));
  EXPECT_TRUE(Gives(1 / (Where(c, -0.0, 0.0) * ones), {-kInf, kInf}, 0));
}

TEST_F(Literals, RoundOnceToAnyDType) {
  EXPECT_TRUE(Gives(Cast(Where(c, 1 + 0x1p-11 + 0x1p-40, 0), kFloat16), {1 + 0x1p-10, 0}, 0));
  EXPECT_TRUE(Gives(Cast(Where(c, 16777217.0, 0), kInt32), {16777217, 0}, 0));
}

TEST_F(Literals, AreFloat32OnceTheyHaveMetIt) {
  EXPECT_TRUE(Gives(Cast(Cast(Where(c, 0.1, 0.2), kFloat32), kFloat64), {0.1F, 0.2F}, 0));
  Where(c, 0.1, Vector({1, 1})) * ones;
  EXPECT_THAT(graph.status(), FailsWith("dtypes differ: float32 and float64"));
}

TEST_F(Literals, StayFloat32WhereAnOpTakesSeveralDTypes) {
  const Value wide = graph.Variable("wide", Tensor(kFloat64, {2}));
  EXPECT_EQ(WithUpdates(Where(c, 0.1, 0.2), {{wide, ones}}).dtype(), kFloat32);
}

TEST_F(Literals, StillTakeAGradient) {
  const Value chosen = Where(c, 0.25, 2.0);
  EXPECT_TRUE(Gives(Grad(Sum(Square(chosen * ones)), chosen), {0.5, 4}, 0));
}

}  // namespace
}  // namespace pullback
