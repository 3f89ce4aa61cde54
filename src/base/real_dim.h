#pragma once

#include <optional>

#include "pullback/shape.h"

namespace pullback::internal {

// A float64 that is computed from named dimensions, as a scale or a padding in an ONNX model is. A
// size that is rounded from it takes the same floating-point steps once the names are bound. Where
// those are exact for sizes below 2²⁴, as in ceil(n / 2.0), the size is a plain quotient.
class RealDim {
 public:
  explicit RealDim(double number);
  explicit RealDim(const Dim& whole);

  // A Dim that stands for the number's bits. No arithmetic of Dim applies to it.
  static RealDim FromBits(Dim bits);
  const Dim& bits() const { return bits_; }

  std::optional<double> AsNumber() const;
  std::optional<Dim> AsWhole() const;

  // These saturate, and NaN becomes 0.
  Dim Floor() const;
  Dim Ceil() const;
  Dim Trunc() const;
  Dim RoundEven() const;
  // Rounded to float32.
  RealDim Single() const;

  friend RealDim operator+(const RealDim& a, const RealDim& b);
  friend RealDim operator-(const RealDim& a, const RealDim& b) { return a + b * RealDim(-1.0); }
  friend RealDim operator*(const RealDim& a, const RealDim& b);
  friend RealDim operator/(const RealDim& a, const RealDim& b);
  RealDim Pow(const RealDim& exponent) const;
  RealDim Min(const RealDim& other) const;
  RealDim Max(const RealDim& other) const;

 private:
  Dim bits_;
};

}  // namespace pullback::internal
