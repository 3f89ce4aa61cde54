// Embedding, attention, recurrent cells and CTC.
#pragma once

#include <cstdint>
#include <optional>

#include "pullback/loss_reduce.h"
#include "pullback/value.h"

namespace pullback {

// The rows of `table` that the ids name. An id outside [0, rows) fails the run.
Value Embedding(Operand table, Operand ids);

struct AttentionOptions {
  // Broadcasts to [..., queries, keys]: bool, true where a query may attend, or float, to be added
  // to the scores. A query with no key to attend to gives zeros.
  Operand mask = {};
  bool causal = false;               // Query i attends to the keys up to i.
  std::optional<double> scale = {};  // By default 1 / √depth.
};

// softmax(scale · Q·Kᵀ)·V, for arrays [..., positions, depth].
Value Attention(Operand queries, Operand keys, Operand values,
                const AttentionOptions& options = {});

// The gates lie side by side in the last axis, in PyTorch's order.
struct RecurrentWeights {
  Value input;            // [features, gates · units]
  Value state;            // [units, gates · units]
  Value bias;             // [gates · units]
  Value state_bias = {};  // Optional, and added to the product with the state.
};

struct RecurrentOptions {
  Value hidden = {};  // The first state, [batch, units]. By default zeros.
  Value cell = {};    // Likewise, for Lstm.
  bool reverse = false;
};

struct RecurrentResult {
  Value outputs;  // [time, batch, units]
  Value hidden;   // The last state.
  Value cell;     // For Lstm.
};

// x is [time, batch, features]. The gates are input, forget, candidate and output.
RecurrentResult Lstm(Operand x, const RecurrentWeights& weights,
                     const RecurrentOptions& options = {});
// The gates are reset, update and candidate. The reset gate scales the product with the state.
RecurrentResult Gru(Operand x, const RecurrentWeights& weights,
                    const RecurrentOptions& options = {});

struct CtcOptions {
  int64_t blank = 0;
  Operand weights = {};
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
};

// Connectionist temporal classification: per example, −ln of the probability of its labels, which
// is ∞ with gradient 0 if they cannot fit. Logits are [time, batch, classes], labels [batch,
// longest], and both lengths [batch].
Value CtcLoss(Operand logits, Operand labels, Operand logit_lengths, Operand label_lengths,
              const CtcOptions& options = {});

}  // namespace pullback
