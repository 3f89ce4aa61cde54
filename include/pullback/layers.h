// Layers that create their own parameters, in the graph of their input, under the scope `name`.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "pullback/initializers.h"
#include "pullback/ops/convolution.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/sequence.h"

namespace pullback::layers {

struct WeightOptions {
  Initializer initializer = GlorotUniform();
  bool bias = true;  // It starts at zero.
};

// Maps the last axis to `width`, with "weights" and "bias".
Value Dense(std::string_view name, Operand x, int64_t width, const WeightOptions& weights = {});

Value Conv(std::string_view name, Operand x, int64_t channels, const std::vector<int64_t>& window,
           const ConvOptions& options = {}, const WeightOptions& weights = {});
Value ConvTranspose(std::string_view name, Operand x, int64_t channels,
                    const std::vector<int64_t>& window, const ConvOptions& options = {},
                    const WeightOptions& weights = {});

// These have a "scale" and, but for RmsNorm, a "shift". BatchNorm adds the variables "mean" and
// "variance".
Value LayerNorm(std::string_view name, Operand x, double epsilon = 1e-5);
Value RmsNorm(std::string_view name, Operand x, double epsilon = 1e-5);
Value GroupNorm(std::string_view name, Operand x, int64_t groups, double epsilon = 1e-5);
Value BatchNorm(std::string_view name, Operand x, const BatchNormOptions& options = {});

// Looks ids up in a "table" of standard normal draws.
Value Embedding(std::string_view name, Operand ids, int64_t count, int64_t width,
                DType dtype = kFloat32);

// Multi-head attention of [batch, positions, width] to itself, between the Dense layers "in" and
// "out". A mask broadcasts to [batch, heads, positions, positions].
Value SelfAttention(std::string_view name, Operand x, int heads,
                    const AttentionOptions& options = {});

RecurrentResult Lstm(std::string_view name, Operand x, int64_t units,
                     const RecurrentOptions& options = {});
RecurrentResult Gru(std::string_view name, Operand x, int64_t units,
                    const RecurrentOptions& options = {});

}  // namespace pullback::layers
