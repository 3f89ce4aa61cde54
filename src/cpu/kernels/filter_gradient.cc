// Each nonzero of the outputs' gradient adds a multiple of its window to one output channel's
// filter, which stays in registers. Winograd's method cannot serve here: it would let a pixel that
// a tap does not see, or sees with a factor of 0, into that tap's rounding.
#include "cpu/kernels/filter_gradient.h"

#include <bit>

#include "base/round_up.h"
#include "cpu/kernels/image_windows.h"
#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/filter_gradient.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/all_finite-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

constexpr int64_t kChannels = kFilterGradientChannels;
// A product costs about twice what it does in a dense one, and the nonzeros have to be found.
constexpr int64_t kLeastElementsPerNonzero = 3;
// Nine taps of this many vectors fit the registers.
constexpr int64_t kVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 2 : 1;

// Adjacent output pixels of one image, few enough for their windows to stay in L1.
class Stretch {
 public:
  static constexpr int64_t kMostPixels = 256;

  Stretch(const ImageWindows& images, int64_t image, Range pixels, Range outputs)
      : images_(images),
        image_(image),
        factors_(images.Outputs(image, 0, pixels.first, outputs.first).data),
        words_(DivideUp(pixels.count, kWordBits)) {
    int64_t row = pixels.first / images.width;
    int64_t column = pixels.first % images.width;
    for (int64_t p = 0; p < pixels.count; ++p) {
      windows_[p] = row * images.line + column * images.pixel;
      if (++column == images.width) column = 0, ++row;
    }
    const Tag<float> d;
    const Tag<uint32_t> bits;
    for (int64_t half = 0; half < 2 * words_; ++half) {
      const Range own = Range::At(32 * half, 32, pixels.count);
      for (int64_t k = 0; k < outputs.count; k += kLanes<float>) {
        const int64_t lanes = std::min(kLanes<float>, outputs.count - k);
        auto found = hn::Zero(bits);
        for (int64_t p = own.first + own.count; p-- > own.first;) {
          const float* at = factors_ + p * images.output_pixel + k;
          const Vec<float> x = lanes == kLanes<float> ? hn::LoadU(d, at) : LoadFirst(d, at, lanes);
          // A true mask is -1.
          found = hn::Sub(hn::Add(found, found),
                          hn::BitCast(bits, hn::VecFromMask(d, hn::Not(hn::Eq(x, hn::Zero(d))))));
        }
        hn::StoreU(found, bits, &halves_[half][k]);
      }
    }
  }

  int64_t CountNonzeros(int64_t output) const {
    int64_t count = 0;
    for (int64_t word = 0; word < words_; ++word) count += std::popcount(Nonzeros(word, output));
    return count;
  }

  // Adds to `sums`, which are [9, kChannels], for one output channel and some input channels.
  template <bool kWhole>
  HWY_INLINE void AddWindows(int64_t output, Range inputs, float* sums) const {
    const Tag<float> d;
    const auto sum_at = [&](int64_t i) {
      return sums + i / kVectors * kChannels + i % kVectors * kLanes<float>;
    };
    std::array<Vec<float>, 9 * kVectors> filter;
#pragma GCC unroll 18
    for (int64_t i = 0; i < 9 * kVectors; ++i) filter[i] = hn::LoadU(d, sum_at(i));
    const Patch corner = images_.Inputs(image_, 0, 0, inputs.first);
    const int64_t factor_stride = images_.output_pixel;
    for (int64_t word = 0; word < words_; ++word) {
      for (uint64_t left = Nonzeros(word, output); left != 0; left &= left - 1) {
        const int64_t p = word * kWordBits + std::countr_zero(left);
        const Vec<float> factor = hn::Set(d, factors_[p * factor_stride + output]);
        const float* window = corner.data + windows_[p];
#pragma GCC unroll 18
        for (int64_t i = 0; i < 9 * kVectors; ++i) {
          const int64_t tap = i / kVectors;
          const int64_t channel = i % kVectors * kLanes<float>;
          const float* at =
              window + tap / 3 * corner.row_stride + tap % 3 * corner.column_stride + channel;
          const int64_t lanes = std::clamp<int64_t>(inputs.count - channel, 0, kLanes<float>);
          filter[i] = hn::MulAdd(factor, LoadLanes<kWhole>(d, at, lanes), filter[i]);
        }
      }
    }
#pragma GCC unroll 18
    for (int64_t i = 0; i < 9 * kVectors; ++i) hn::StoreU(filter[i], d, sum_at(i));
  }

 private:
  static constexpr int64_t kWordBits = 64;

  uint64_t Nonzeros(int64_t word, int64_t output) const {
    return uint64_t{halves_[2 * word + 1][output]} << 32 | halves_[2 * word][output];
  }

  const ImageWindows& images_;
  int64_t image_;
  const float* factors_;
  int64_t words_;
  std::array<int64_t, kMostPixels> windows_;  // Where each starts in the image.
  // For each output channel, a bit for each pixel where it is not 0.
  std::array<std::array<uint32_t, kChannels>, kMostPixels / 32> halves_;
};

// The first pixels stand for all. A zero times an infinity has to stay NaN.
bool SuitsSkippingZeros(const ImageWindows& images, Range inputs, Range outputs) {
  const Range pixels = Range::At(0, Stretch::kMostPixels, images.height * images.width);
  const Stretch sample(images, 0, pixels, outputs);
  int64_t nonzeros = 0;
  for (int64_t output = 0; output < outputs.count; ++output) {
    nonzeros += sample.CountNonzeros(output);
  }
  if (nonzeros * kLeastElementsPerNonzero > pixels.count * outputs.count) return false;
  for (int64_t image = 0; image < images.count; ++image) {
    for (int64_t row = 0; row < images.height + 2; ++row) {
      if (!AllFinite(images.Inputs(image, row, 0, inputs.first).data, images.width + 2,
                     images.pixel, inputs.count)) {
        return false;
      }
    }
  }
  return true;
}

// From sums [outputs, 9, kChannels].
void StoreTransposed(const KernelCall& call, Patch taps, Range inputs, Range outputs, float* sums) {
  const int64_t stride = call.stride(0, 1);
  float* spare = sums + kChannels * 9 * kChannels;
  const BoundKernel transpose = {
      FindCopy({HWY_TARGET}, kFloat32),
      {1, inputs.count, outputs.count},
      {{{{0, call.accumulate ? kChannels : stride, 1}, {0, 1, 9 * kChannels}}}}};
  for (int64_t tap = 0; tap < 9; ++tap) {
    float* result = taps.data + tap * taps.column_stride;
    transpose(call.accumulate ? spare : result, sums + tap * kChannels, nullptr);
    if (!call.accumulate) continue;
    for (int64_t i = 0; i < inputs.count; ++i) {
      for (int64_t k = 0; k < outputs.count; ++k) {
        result[i * stride + k] += spare[i * kChannels + k];
      }
    }
  }
}

void SumNonzeros(const ImageWindows& images, Range inputs, Range outputs, float* sums) {
  constexpr int64_t kStep = kVectors * kLanes<float>;
  std::fill_n(sums, outputs.count * 9 * kChannels, 0.0F);
  const int64_t pixels = images.height * images.width;
  for (int64_t image = 0; image < images.count; ++image) {
    for (int64_t first = 0; first < pixels; first += Stretch::kMostPixels) {
      const Stretch stretch(images, image, Range::At(first, Stretch::kMostPixels, pixels), outputs);
      for (int64_t k = 0; k < inputs.count; k += kStep) {
        const Range some = Range::At(inputs.first + k, kStep, inputs.first + inputs.count);
        for (int64_t output = 0; output < outputs.count; ++output) {
          float* filter = sums + output * 9 * kChannels + k;
          some.count == kStep ? stretch.AddWindows<true>(output, some, filter)
                              : stretch.AddWindows<false>(output, some, filter);
        }
      }
    }
  }
}

void MultiplyDensely(const KernelCall& call, const ImageWindows& images, Patch taps, Range inputs,
                     Range outputs) {
  // With all their channels, the taps of a line are adjacent rows of one product.
  const int64_t at_once = inputs.count == images.pixel ? 3 : 1;
  const BoundKernel multiply = {
      FindMatMul({HWY_TARGET}, kFloat32),
      {at_once * inputs.count, images.width, outputs.count},
      {{{{call.stride(0, 1)}, {1, images.pixel}, {0, images.output_pixel}}},
       {images.height, images.line}}};
  for (int64_t image = 0; image < images.count; ++image) {
    for (int64_t tap = 0; tap < 9; tap += at_once) {
      multiply(taps.data + tap * taps.column_stride,
               images.Inputs(image, tap / 3, tap % 3, inputs.first).data,
               images.Outputs(image, 0, 0, outputs.first).data, call.accumulate || image > 0);
    }
  }
}

bool FilterGradient(const KernelCall& call) {
  const ImageWindows images(call, 3);
  auto* sums = static_cast<float*>(call.data[1]);
  for (int64_t input = 0; input < call.extent[1]; input += kChannels) {
    for (int64_t output = 0; output < call.extent[2]; output += kChannels) {
      const Range inputs = Range::At(input, kChannels, call.extent[1]);
      const Range outputs = Range::At(output, kChannels, call.extent[2]);
      const Patch taps = Taps(call, 0, images.pixel, input, output);
      if (SuitsSkippingZeros(images, inputs, outputs)) {
        SumNonzeros(images, inputs, outputs, sums);
        StoreTransposed(call, taps, inputs, outputs, sums);
      } else {
        MultiplyDensely(call, images, taps, inputs, outputs);
      }
    }
  }
  return true;
}

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(FilterGradient);

Kernel FindFilterGradient(const InstructionSet& set) {
  return HWY_DISPATCH_TABLE(FilterGradient)[DispatchIndex(set)];
}

}  // namespace pullback::internal
#endif
