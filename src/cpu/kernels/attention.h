// The kernels of ops/nn/blocked_attention.h. Their one loop counts the parts of all heads. Their
// arrays are the primitive's results, working space, and its operands, each from its start.
#pragma once

#include "cpu/kernels/kernel.h"
#include "ops/nn/blocked_attention.h"

namespace pullback::internal {

// The kernels' parameters.
struct AttentionSizes {
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  int64_t parts;
  int64_t causal;
  int64_t key_repeats;
  int64_t key_count;
  int64_t bias_repeats;
  int64_t bias_count;  // 0 if there is no bias.
  int64_t bias_blocks;
};

// A block's scores and their cotangents fill L1.
inline constexpr int64_t kAttentionKeys = 96;

// In elements.
inline int64_t AttentionWorkingSpace(const AttentionSizes& sizes) {
  return (2 * kAttentionKeys + sizes.depth + sizes.value_depth) * kAttentionQueries;
}

Kernel FindAttention(const InstructionSet& set, DType dtype, bool backward);

}  // namespace pullback::internal
