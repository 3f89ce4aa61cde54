// First values for parameters. Draws depend only on the state's seed and the parameter's name.
// Weights are laid out as [window..., inputs, outputs], which gives the fan-in and fan-out.
#pragma once

#include <cstdint>

namespace pullback {

struct Initializer {
  enum class Kind : uint8_t { kFill, kUniform, kNormal, kGlorotUniform, kHeNormal, kLecunNormal };

  Kind kind = Kind::kFill;
  // A value is offset + scale * draw, with a uniform draw in [0, 1) or a standard normal one.
  double offset = 0;
  double scale = 0;
};

constexpr Initializer FillWith(double value) { return {Initializer::Kind::kFill, value}; }
constexpr Initializer Zeros() { return FillWith(0); }
constexpr Initializer Ones() { return FillWith(1); }

constexpr Initializer Uniform(double low, double high) {
  return {Initializer::Kind::kUniform, low, high - low};
}

constexpr Initializer Normal(double mean, double stddev) {
  return {Initializer::Kind::kNormal, mean, stddev};
}

// Uniform with variance 2 / (fan_in + fan_out).
constexpr Initializer GlorotUniform() { return {Initializer::Kind::kGlorotUniform}; }
// Normal with variance 2 / fan_in, for ReLU.
constexpr Initializer HeNormal() { return {Initializer::Kind::kHeNormal}; }
// Normal with variance 1 / fan_in, for SELU and tanh.
constexpr Initializer LecunNormal() { return {Initializer::Kind::kLecunNormal}; }

}  // namespace pullback
