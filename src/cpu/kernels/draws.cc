#include <algorithm>

#include "base/philox.h"
#include "base/visit_dtype.h"
#include "cpu/kernels/targets.h"
#include "graph/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/draws.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

void DrawBlock(uint64_t key, int64_t block, float* to) {
  for (int64_t k = 0; k < kDrawBlock; ++k) to[k] = UniformDraw(key, block * kDrawBlock + k);
}

#else

// Each word sits in the low half of a 64-bit lane. The multiplier ignores the high half, which
// therefore needs no clearing.
using Words = std::array<Vec<uint64_t>, 4>;

HWY_INLINE Vec<uint64_t> WideProduct(Vec<uint64_t> word, uint32_t multiplier) {
  return hn::MulEven(hn::BitCast(Tag<uint32_t>(), word), hn::Set(Tag<uint32_t>(), multiplier));
}

HWY_INLINE Words Round(const Words& words, Vec<uint64_t> key0, Vec<uint64_t> key1) {
  const auto first = WideProduct(words[0], kPhiloxMultipliers[0]);
  const auto second = WideProduct(words[2], kPhiloxMultipliers[1]);
  return {hn::Xor3(hn::ShiftRight<32>(second), words[1], key0), second,
          hn::Xor3(hn::ShiftRight<32>(first), words[3], key1), first};
}

HWY_INLINE void StorePairs(Vec<uint64_t> even, Vec<uint64_t> odd, float* to) {
  const Tag<uint32_t> bits;
  const Tag<float> d;
  const auto pairs =
      hn::OddEven(hn::BitCast(bits, hn::ShiftLeft<32>(odd)), hn::BitCast(bits, even));
  const auto whole =
      hn::ConvertTo(d, hn::BitCast(Tag<int32_t>(), hn::ShiftRight<32 - kUniformBits>(pairs)));
  hn::StoreU(hn::Mul(whole, hn::Set(d, 1.0F / (1 << kUniformBits))), d, to);
}

HWY_INLINE void DrawBlock(uint64_t key, int64_t block, float* to) {
  const Tag<uint64_t> d;
  constexpr int64_t kStep = kLanes<uint64_t>;
  constexpr int kTogether = 2;  // A round is one chain of dependent instructions.
  for (int64_t first = 0; first < kCountersPerDrawBlock; first += kTogether * kStep) {
    std::array<Words, kTogether> words;
    for (int v = 0; v < kTogether; ++v) {
      const auto counters =
          hn::Add(hn::Set(d, block * kCountersPerDrawBlock + first + v * kStep), hn::Iota(d, 0));
      words[v] = {counters, hn::ShiftRight<32>(counters), hn::Zero(d), hn::Zero(d)};
    }
#pragma GCC unroll 10
    for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
      for (Words& lanes : words) {
        lanes = Round(lanes, hn::Set(d, LowWord(key) + round * kPhiloxKeySteps[0]),
                      hn::Set(d, HighWord(key) + round * kPhiloxKeySteps[1]));
      }
    }
    for (int v = 0; v < kTogether; ++v) {
      StorePairs(words[v][0], words[v][1], to + 2 * (first + v * kStep));
      StorePairs(words[v][2], words[v][3], to + 2 * (first + v * kStep) + kDrawBlock / 2);
    }
  }
}

#endif

HWY_INLINE void DrawRow(uint64_t key, int64_t first, int64_t end, float* to) {
  for (int64_t index = first; index < end;) {
    const int64_t skipped = index % kDrawBlock;
    const int64_t count = std::min(kDrawBlock - skipped, end - index);
    std::array<float, kDrawBlock> whole;
    DrawBlock(key, index / kDrawBlock, count == kDrawBlock ? to : whole.data());
    if (count != kDrawBlock) std::copy_n(whole.begin() + skipped, count, to);
    index += count;
    to += count;
  }
}

bool Draw(const KernelCall& call) {
  const int64_t first = call.stride(1, 1) == 0 ? call.first : 0;
  for (int64_t row = 0; row < call.extent[1]; ++row) {
    DrawRow(*call.Row<int64_t>(1, 0, row), first, first + call.extent[2],
            call.Row<float>(0, 0, row));
  }
  return true;
}

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Draw);

Kernel FindUniformDraws(const InstructionSet& set) {
  return HWY_DISPATCH_TABLE(Draw)[DispatchIndex(set)];
}

}  // namespace pullback::internal
#endif
