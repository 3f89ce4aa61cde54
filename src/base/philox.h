// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw, "Parallel random
// numbers: as easy as 1, 2, 3" (SC 2011), and the way that elements map to its counters.
#pragma once

#include <array>
#include <cstdint>

namespace pullback::internal {

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::array<uint32_t, 2> kPhiloxMultipliers = {0xD2511F53, 0xCD9E8D57};
inline constexpr std::array<uint32_t, 2> kPhiloxKeySteps = {0x9E3779B9, 0xBB67AE85};

using PhiloxWords = std::array<uint32_t, 4>;

constexpr uint32_t LowWord(uint64_t x) { return static_cast<uint32_t>(x); }
constexpr uint32_t HighWord(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

constexpr PhiloxWords Philox(PhiloxWords words, uint64_t key) {
  uint32_t key0 = LowWord(key);
  uint32_t key1 = HighWord(key);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = uint64_t{kPhiloxMultipliers[0]} * words[0];
    const uint64_t second = uint64_t{kPhiloxMultipliers[1]} * words[2];
    words = {HighWord(second) ^ words[1] ^ key0, LowWord(second), HighWord(first) ^ words[3] ^ key1,
             LowWord(first)};
    key0 += kPhiloxKeySteps[0];
    key1 += kPhiloxKeySteps[1];
  }
  return words;
}

// A new key that is independent for each `data`. The third counter word keeps it apart from draws.
constexpr uint64_t FoldKey(uint64_t key, uint64_t data) {
  const PhiloxWords words = Philox({LowWord(data), HighWord(data), 1, 0}, key);
  return uint64_t{words[1]} << 32 | words[0];
}

// A block of 64 elements takes 16 counters: first their words 0 and 1, then their words 2 and 3.
// A vector of counters thus yields adjacent elements at any vector width.
inline constexpr int64_t kCountersPerDrawBlock = 16;
inline constexpr int64_t kDrawBlock = 4 * kCountersPerDrawBlock;
inline constexpr int kUniformBits = 24;

// Element `index` of the stream `key`: a multiple of 2^-24 in [0, 1).
constexpr float UniformDraw(uint64_t key, int64_t index) {
  const int64_t pair = index % kDrawBlock / 2;
  const uint64_t counter =
      index / kDrawBlock * kCountersPerDrawBlock + pair % kCountersPerDrawBlock;
  const PhiloxWords words = Philox({LowWord(counter), HighWord(counter), 0, 0}, key);
  const uint32_t word = words[pair / kCountersPerDrawBlock * 2 + index % 2];
  return static_cast<float>(word >> (32 - kUniformBits)) / (1 << kUniformBits);
}

}  // namespace pullback::internal
