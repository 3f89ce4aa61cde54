#include "support/testing.h"

namespace pullback {
namespace {

template <typename Half>
double HalfValue(int bits) {
  return Tensor::Scalar(Half{static_cast<uint16_t>(bits)}).item();
}

// Around the middle between each two neighbours, up to the largest finite one.
template <typename Half>
void ExpectOneRounding(int largest) {
  for (int bits = 0; bits < largest; ++bits) {
    for (const double sign : {1, -1}) {
      const double low = sign * HalfValue<Half>(bits);
      const double high = sign * HalfValue<Half>(bits + 1);
      const double middle = (low + high) / 2;
      const auto rounded = [](auto x) { return Tensor::Scalar(x).Cast(kDTypeOf<Half>).item(); };
      ASSERT_EQ(rounded(std::nextafter(middle, low)), low);
      ASSERT_EQ(rounded(middle), bits % 2 == 0 ? low : high);
      ASSERT_EQ(rounded(std::nextafter(middle, high)), high);
      if (std::abs(high - low) < 2 || std::abs(middle) > 0x1p63) continue;
      for (const int64_t step : {-1, 1}) {
        const int64_t beside = static_cast<int64_t>(middle) + step;
        const double nearest = step > 0 ? std::max(low, high) : std::min(low, high);
        ASSERT_EQ(rounded(beside), nearest);
        if (std::in_range<int32_t>(beside)) {
          ASSERT_EQ(rounded(static_cast<int32_t>(beside)), nearest);
        }
      }
    }
  }
}

TEST(Convert, RoundsOnceToFloat16) { ExpectOneRounding<Float16>(0x7BFF); }

TEST(Convert, RoundsOnceToBFloat16) { ExpectOneRounding<BFloat16>(0x7F7F); }

TEST(Convert, OverflowsToFloat16OnlyFromTheMiddleOn) {
  const Tensor edges = MakeTensor({4}, {65520 - 0x1p-30, 65520, -1e300, kNan}, kFloat64);
  EXPECT_TRUE(Near(edges.Cast(kFloat16), {65504, kInf, -kInf, kNan}, 0));
}

TEST(Convert, RoundsAnIntegerOnceToFloat32) {
  const int64_t above_middle = (int64_t{1} << 62) + (int64_t{1} << 38) + 1;
  EXPECT_EQ(Tensor::Scalar(above_middle).Cast(kFloat32).item(), 0x1p62 + 0x1p39);
}

}  // namespace
}  // namespace pullback
