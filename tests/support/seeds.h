#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace pullback {

// The seeds of a test of random cases. --gtest_random_seed=N gives the Nth batch after the usual
// one, and PULLBACK_TEST_ONE_SEED_IN=N in the environment only that share of a batch.
inline std::vector<uint64_t> Seeds(uint64_t count) {
  const char* one_in = std::getenv("PULLBACK_TEST_ONE_SEED_IN");  // NOLINT(*-mt-unsafe)
  std::vector<uint64_t> seeds(1 + (count - 1) / (one_in == nullptr ? 1 : std::stoul(one_in)));
  std::iota(seeds.begin(), seeds.end(), count * GTEST_FLAG_GET(random_seed));
  return seeds;
}

}  // namespace pullback
