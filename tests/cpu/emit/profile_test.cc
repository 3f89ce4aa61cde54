#include "support/emitting.h"

namespace pullback {
namespace {

class EmittedProfiles : public EmitterTest {
 protected:
  static Value Chain(Value x) { return Tanh(x) * x + 1; }
  static constexpr int kLineOfChain = __LINE__ - 1;

  void ExpectPartsAddUpAndNameTheirLines(Value result) {
    RunProfile profile;
    Ok(Ok(Compile(graph, {result}, {.threads = 1})).Run({}, {.profile = &profile}));
    ASSERT_GT(profile.plan.code_bytes, 0);
    std::map<std::string, double> of_chain;
    double total = 0;
    for (const RunProfile::OpTime& op : profile.ops) {
      EXPECT_THAT(op.source, testing::HasSubstr("_test.cc:")) << op.primitive;
      total += op.seconds;
      if (op.source.find(":" + std::to_string(kLineOfChain)) != std::string::npos) {
        of_chain[op.primitive] += op.seconds;
      }
    }
    EXPECT_NEAR(total, std::reduce(profile.group_seconds.begin(), profile.group_seconds.end()),
                1e-9 * total);
    // Shares of one measurement, so their order does not depend on the clock.
    EXPECT_GT(of_chain["Tanh"], of_chain["Mul"]);
    EXPECT_GT(of_chain["Mul"], 0);
  }

  Value Input(const Extents& shape) { return graph.Variable("x", RandomTensor(shape, 1)); }
};

TEST_F(EmittedProfiles, OfANest) { ExpectPartsAddUpAndNameTheirLines(Chain(Input({50'000}))); }

TEST_F(EmittedProfiles, OfAnUnrolledLoop) {
  const auto step = [](const Values& x, const Values&) { return ScanResult{{Chain(x[0])}}; };
  ExpectPartsAddUpAndNameTheirLines(Scan({Input({3})}, {}, step, {.length = 100}).carries[0]);
}

}  // namespace
}  // namespace pullback
