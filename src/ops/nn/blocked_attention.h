// Attention on the CPU, a block of scores at a time. Two primitives, which only a plan ever holds,
// take dense arrays whose first axis counts heads:
//
//   forward   queries, keys, values[, bias, kinds] -> outputs, [heads, 2, queries] of each
//             softmax's shift and scale
//   backward  queries, keys, values, cotangents, [heads, 3, queries] of the same and of
//             cotangent·output[, bias, kinds] -> the cotangents of the first three
//
// Each head's blocks of queries are dealt out to `parts` tasks, and the cotangents of the keys and
// values have a term for each. Head h takes its keys and values at h / key_repeats, counted round,
// and likewise its bias.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

// The bias is [count, blocks or 1, keys, kAttentionQueries], and the kinds lack the last axis.
inline constexpr int64_t kAttentionQueries = 64;

// What a key's bias does to a block of queries.
enum BiasKind : int32_t { kAddsNothing, kAdds, kHidesKey };

// The queries have been scaled, and the rest is as the user gave it.
struct Attending {
  Value queries;
  Value keys;
  Value values;
  Value bias;  // Of the scores' rank, with −∞ for what is masked. It may be empty.
  bool causal;
  Shape batch;  // That of all together.
};

// Whether the scores are too many to keep, or may turn out so.
bool HasManyScores(Value queries, Value keys);

// These take known sizes, none of them 0.
Value AttendInBlocks(const Attending& a);
Values AttendInBlocksGrad(const Attending& a, Value cotangent);

bool IsBlockedAttention(const OpDef& op);

}  // namespace pullback::internal
