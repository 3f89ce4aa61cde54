// Dropout and its kin. Outside training each is the identity. Draws depend on the state's seed and
// step, the node and the element's index, and on nothing else.
#pragma once

#include <cstdint>
#include <optional>

#include "pullback/value.h"

namespace pullback {

struct DropoutOptions {
  // The chance of dropping, in [0, 1]: a literal, or a scalar value, which gets no gradient.
  Operand rate = 0.5;
  // The shape of the draws, which broadcast to the input. Empty means the input's shape.
  Shape noise_shape = {};
  // Keys this node's draws in place of its position in the graph. Equal seeds draw alike.
  std::optional<uint32_t> seed = {};
};

// x / (1 − rate) where kept, else 0.
Value Dropout(Operand x, const DropoutOptions& options = {});

// The defaults keep the mean and variance of SELU's output.
struct AlphaDropoutConstants {
  std::optional<double> alpha = {};
  std::optional<double> alpha1 = {};
  std::optional<double> beta = {};
};
// alpha·x + alpha1 where kept, else alpha·beta + alpha1.
Value AlphaDropout(Operand x, const DropoutOptions& options = {},
                   const AlphaDropoutConstants& constants = {});

// Drops whole channels of a [batch, ..., channels] array. It sets the noise shape itself.
Value SpatialDropout(Operand x, const DropoutOptions& options = {});

// x times a normal draw of mean 1 and variance rate / (1 − rate).
Value GaussianDropout(Operand x, const DropoutOptions& options = {});

struct GaussianNoiseOptions {
  Operand stddev = 1.0;
  Shape noise_shape = {};
  std::optional<uint32_t> seed = {};
};
Value GaussianNoise(Operand x, const GaussianNoiseOptions& options = {});

// `dropped` is the result of Dropout or AlphaDropout: 1 where it kept its input, else 0.
Value DropoutMask(Operand dropped);

// Backprop through the dropout variant that gave `dropped`, with the same draws.
Value DropoutGrad(Operand upstream, Operand dropped);

}  // namespace pullback
