// Discrete Fourier transforms of any length, with NumPy's signs and scales. A complex array is a
// float array with one more axis, the last, which holds the real and the imaginary part. `axis`
// does not count that one, so by default the transform of [..., n, 2] runs along n.
#pragma once

#include <cstdint>

#include "pullback/value.h"

namespace pullback {

// X[k] = Σ x[j]·exp(−2πi·jk / n), and its inverse.
Value Fft(Operand x, int64_t axis = -1);
Value Ifft(Operand x, int64_t axis = -1);

// The first n / 2 + 1 elements of the transform of a real array. The rest mirror them.
Value Rfft(Operand x, int64_t axis = -1);
// The real array of `length` whose Rfft is x. It ignores imaginary parts that Rfft leaves 0.
Value Irfft(Operand x, const Dim& length, int64_t axis = -1);

// The elementwise product of complex arrays, which broadcast.
Value ComplexProduct(Operand x, Operand y);

struct StftOptions {
  // Mirrors half a window at both ends, so that frame i is centred on sample i·hop.
  bool center = true;
};
// The Rfft of each frame of the last axis times the window: [..., frames, window / 2 + 1, 2].
Value Stft(Operand x, Operand window, int64_t hop, const StftOptions& options = {});
// The signal of `length` whose Stft is nearest to x. The run fails if the windows miss a sample.
Value Istft(Operand x, Operand window, int64_t hop, const Dim& length,
            const StftOptions& options = {});

}  // namespace pullback
