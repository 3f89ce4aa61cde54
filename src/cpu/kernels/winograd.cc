// Two of inputs, filters and outputs are spread over 16 planes, multiplied plane by plane, and
// gathered into the third. Gathering subtracts products, which would make a NaN of an infinity. So
// where a product is not finite, the work is done again directly.
#include "cpu/kernels/winograd.h"

#include <algorithm>
#include <utility>

#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/winograd.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
template <size_t kSize>
using Line = std::array<V, kSize>;
using hn::Add;
using hn::Mul;
using hn::Sub;

HWY_INLINE V Halve(V x) { return Mul(x, hn::Set(Tag<float>(), 0.5F)); }

// The transforms of one axis. Each Gather is the transpose of its Spread.
struct SpreadInputs {
  HWY_INLINE Line<4> operator()(const Line<4>& x) const {
    return {Sub(x[0], x[2]), Add(x[1], x[2]), Sub(x[2], x[1]), Sub(x[3], x[1])};
  }
};

struct SpreadFilter {
  HWY_INLINE Line<4> operator()(const Line<3>& w) const {
    const V ends = Add(w[0], w[2]);
    return {w[0], Halve(Add(ends, w[1])), Halve(Sub(ends, w[1])), w[2]};
  }
};

struct GatherFilter {
  HWY_INLINE Line<3> operator()(const Line<4>& p) const {
    const V middle = Halve(Add(p[1], p[2]));
    return {Add(p[0], middle), Halve(Sub(p[1], p[2])), Add(middle, p[3])};
  }
};

struct SpreadOutputs {
  HWY_INLINE Line<4> operator()(const Line<2>& y) const {
    const V first = Mul(y[0], hn::Set(Tag<float>(), overlaps ? 0.0F : 1.0F));
    return {first, Add(first, y[1]), Sub(first, y[1]), y[1]};
  }
  bool overlaps;  // The square before has counted y[0].
};

struct GatherOutputs {
  HWY_INLINE Line<2> operator()(const Line<4>& p) const {
    return {Add(p[0], Add(p[1], p[2])), Add(Sub(p[1], p[2]), p[3])};
  }
};

// A small square of pixels, each a run of channels.
struct Patch {
  float* data;
  int64_t row_stride;
  int64_t column_stride;
};

template <size_t kFrom, size_t kTo, bool kWhole, typename Rule>
HWY_INLINE void TransformLanes(Patch from, Patch to, int64_t channel, int64_t count, Rule down,
                               Rule across, bool accumulate) {
  const Tag<float> d;
  std::array<Line<kFrom>, kTo> rows;
#pragma GCC unroll 4
  for (size_t j = 0; j < kFrom; ++j) {
    const float* top = from.data + j * from.column_stride + channel;
    Line<kFrom> column;
#pragma GCC unroll 4
    for (size_t i = 0; i < kFrom; ++i) {
      column[i] = LoadLanes<kWhole>(d, top + i * from.row_stride, count);
    }
    const Line<kTo> transformed = down(column);
#pragma GCC unroll 4
    for (size_t i = 0; i < kTo; ++i) rows[i][j] = transformed[i];
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < kTo; ++i) {
    const Line<kTo> row = across(rows[i]);
#pragma GCC unroll 4
    for (size_t j = 0; j < kTo; ++j) {
      float* at = to.data + i * to.row_stride + j * to.column_stride + channel;
      StoreLanes<kWhole>(accumulate ? Add(row[j], LoadLanes<kWhole>(d, at, count)) : row[j], d, at,
                         count);
    }
  }
}

template <size_t kFrom, size_t kTo, typename Rule>
HWY_INLINE void Transform(Patch from, Patch to, int64_t channels, Rule down = {}, Rule across = {},
                          bool accumulate = false) {
  int64_t k = 0;
  for (; k + kLanes<float> <= channels; k += kLanes<float>) {
    TransformLanes<kFrom, kTo, true>(from, to, k, kLanes<float>, down, across, accumulate);
  }
  if (k < channels) {
    TransformLanes<kFrom, kTo, false>(from, to, k, channels - k, down, across, accumulate);
  }
}

bool AllFinite(const float* data, int64_t size) {
  const Tag<float> d;
  V flags = hn::Zero(d);
  const auto note = [&](V x) HWY_ATTR { flags = hn::Or(flags, Sub(x, x)); };
  int64_t k = 0;
  for (; k + kLanes<float> <= size; k += kLanes<float>) note(hn::LoadU(d, data + k));
  if (k < size) note(LoadFirst(d, data + k, size - k));
  return hn::AllFalse(d, hn::IsNaN(flags));
}

// Sixteen matrices.
struct Planes {
  Patch Row(int64_t row) const { return {data + row * row_stride, 4 * plane_stride, plane_stride}; }
  float* operator[](int64_t plane) const { return data + plane * plane_stride; }

  float* data;
  int64_t plane_stride;
  int64_t row_stride;
};

// Takes room for planes from the front of `space`.
Planes TakePlanes(float*& space, int64_t rows, int64_t columns) {
  const int64_t size = WinogradPlaneSize(rows, columns);
  return {std::exchange(space, space + kWinogradPlanes * size), size, columns};
}

struct Multiplier {
  void operator()(float* result, float* left, float* right, bool accumulate) const {
    kernel({&layout, extent, {result, left, right}, 0, accumulate});
  }

  PerLoop extent;
  KernelLayout layout;
  Kernel kernel = FindMatMul({HWY_TARGET}, kFloat32);
};

struct Range {
  int64_t first;
  int64_t count;
};

// The images of a call, and the squares that cover their outputs. Where a size is odd, the last
// square overlaps the one before.
class Images {
 public:
  Images(const KernelCall& call, size_t outputs)
      : height(call.layout->parameters[0]),
        width(call.layout->parameters[1]),
        pixel(call.layout->parameters[2]),
        line(call.layout->parameters[3]),
        output_pixel(call.layout->parameters[4]),
        call_(call),
        outputs_(outputs) {}

  Patch Inputs(int64_t image, int64_t row, int64_t column, int64_t channel) const {
    return {call_.Row<float>(2, image, channel) + row * line + column * pixel, line, pixel};
  }
  Patch Outputs(int64_t image, int64_t row, int64_t column, int64_t channel) const {
    return {call_.Row<float>(outputs_, image, 0) + (row * width + column) * output_pixel + channel,
            width * output_pixel, output_pixel};
  }

  int64_t squares() const { return call_.extent[0] * Halves(height) * Halves(width); }

  // The next of the equal blocks that the squares are taken in.
  Range BlockAt(int64_t first) const {
    const int64_t left = squares() - first;
    return {first, DivideUp(left, DivideUp(left, kWinogradSquares))};
  }

  // Calls visit(index in the block, image, row, column).
  HWY_INLINE void ForEachSquare(Range block, const auto& visit) const {
    int64_t column = block.first % Halves(width) * 2;
    int64_t row = block.first / Halves(width) % Halves(height) * 2;
    int64_t image = block.first / Halves(width) / Halves(height);
    for (int64_t i = 0; i < block.count; ++i) {
      visit(i, image, std::min(row, height - 2), std::min(column, width - 2));
      if ((column += 2) >= width) column = 0, row += 2;
      if (row >= height) row = 0, ++image;
    }
  }

  Planes SpreadBlock(Range block, Range channels, float*& space) const {
    const Planes planes = TakePlanes(space, block.count, channels.count);
    ForEachSquare(block, [&](int64_t i, int64_t image, int64_t row, int64_t column) HWY_ATTR {
      Transform<4, 4, SpreadInputs>(Inputs(image, row, column, channels.first), planes.Row(i),
                                    channels.count);
    });
    return planes;
  }

  const int64_t height;
  const int64_t width;
  const int64_t pixel;
  const int64_t line;
  const int64_t output_pixel;

 private:
  static int64_t Halves(int64_t size) { return DivideUp(size, 2); }

  const KernelCall& call_;
  size_t outputs_;
};

Range ChannelsAt(int64_t first, int64_t all) {
  return {first, std::min(kWinogradChannels, all - first)};
}

Patch Taps(const KernelCall& call, size_t array, int64_t inputs, int64_t input, int64_t output) {
  const int64_t tap = inputs * call.stride(array, 1);
  return {call.Row<float>(array, 0, input) + output, 3 * tap, tap};
}

bool PrepareFilters(const KernelCall& call) {
  const int64_t inputs = call.layout->parameters[0];
  const Planes planes = {call.Row<float>(0, 0, 0), inputs * call.stride(0, 1), call.stride(0, 1)};
  for (int64_t input = 0; input < call.extent[1]; ++input) {
    Transform<3, 4, SpreadFilter>(Taps(call, 1, inputs, input, 0), planes.Row(input),
                                  call.extent[2]);
  }
  return true;
}

// False if a product was not finite.
bool TryOutputs(const KernelCall& call, const Images& images, Range block) {
  const auto [count, inputs, outputs] = call.extent;
  auto* space = static_cast<float*>(call.data[1]);
  const Planes spread = images.SpreadBlock(block, {0, inputs}, space);
  const Planes filters = {call.Row<float>(4, 0, 0), inputs * call.stride(4, 1), call.stride(4, 1)};
  for (int64_t first = 0; first < outputs; first += kWinogradChannels) {
    const int64_t width = ChannelsAt(first, outputs).count;
    float* rest = space;
    const Planes products = TakePlanes(rest, block.count, width);
    const Multiplier multiply = {{block.count, inputs, width},
                                 {{{{width}, {inputs, 1}, {0, filters.row_stride}}}, {1}}};
    for (int64_t plane = 0; plane < kWinogradPlanes; ++plane) {
      multiply(products[plane], spread[plane], filters[plane] + first, false);
      if (!AllFinite(products[plane], block.count * width)) return false;
    }
    images.ForEachSquare(block,
                         [&](int64_t i, int64_t image, int64_t row, int64_t column) HWY_ATTR {
                           Transform<4, 2, GatherOutputs>(
                               products.Row(i), images.Outputs(image, row, column, first), width);
                         });
  }
  return true;
}

void OutputsDirectly(const KernelCall& call, const Images& images) {
  const Multiplier multiply = {
      {images.width, 3 * call.extent[1], call.extent[2]},
      {{{{images.output_pixel}, {images.pixel, 1}, {0, call.stride(3, 1)}}}, {3, images.line}}};
  for (int64_t image = 0; image < call.extent[0]; ++image) {
    for (int64_t row = 0; row < images.height; ++row) {
      multiply(images.Outputs(image, row, 0, 0).data, images.Inputs(image, row, 0, 0).data,
               call.Row<float>(3, 0, 0), false);
    }
  }
}

bool Outputs(const KernelCall& call) {
  const Images images(call, 0);
  for (int64_t done = 0; done < images.squares(); done += images.BlockAt(done).count) {
    if (TryOutputs(call, images, images.BlockAt(done))) continue;
    OutputsDirectly(call, images);
    break;
  }
  return true;
}

// False, with the result untouched, if a product was not finite.
bool TryFilterGradient(const KernelCall& call, const Images& images, Range inputs, Range outputs) {
  auto* space = static_cast<float*>(call.data[1]);
  const Planes sums = TakePlanes(space, inputs.count, outputs.count);
  for (int64_t done = 0; done < images.squares(); done += images.BlockAt(done).count) {
    const Range block = images.BlockAt(done);
    float* rest = space;
    const Planes left = images.SpreadBlock(block, inputs, rest);
    const Planes right = TakePlanes(rest, block.count, outputs.count);
    images.ForEachSquare(
        block, [&](int64_t i, int64_t image, int64_t row, int64_t column) HWY_ATTR {
          Transform<2, 4, SpreadOutputs>(images.Outputs(image, row, column, outputs.first),
                                         right.Row(i), outputs.count, {row % 2 == 1},
                                         {column % 2 == 1});
        });
    const Multiplier multiply = {{inputs.count, block.count, outputs.count},
                                 {{{{outputs.count}, {1, inputs.count}, {0, outputs.count}}}, {1}}};
    const bool last = done + block.count == images.squares();
    for (int64_t plane = 0; plane < kWinogradPlanes; ++plane) {
      multiply(sums[plane], left[plane], right[plane], done > 0);
      if (last && !AllFinite(sums[plane], inputs.count * outputs.count)) return false;
    }
  }
  for (int64_t i = 0; i < inputs.count; ++i) {
    Transform<4, 3, GatherFilter>(sums.Row(i),
                                  Taps(call, 0, images.pixel, inputs.first + i, outputs.first),
                                  outputs.count, {}, {}, call.accumulate);
  }
  return true;
}

void FilterGradientDirectly(const KernelCall& call, const Images& images, Range inputs,
                            Range outputs) {
  const Multiplier multiply = {
      {inputs.count, images.width, outputs.count},
      {{{{call.stride(0, 1)}, {1, images.pixel}, {0, images.output_pixel}}},
       {images.height, images.line}}};
  const Patch taps = Taps(call, 0, images.pixel, inputs.first, outputs.first);
  for (int64_t image = 0; image < call.extent[0]; ++image) {
    for (int64_t tap = 0; tap < 9; ++tap) {
      multiply(taps.data + tap * taps.column_stride,
               images.Inputs(image, tap / 3, tap % 3, inputs.first).data,
               images.Outputs(image, 0, 0, outputs.first).data, call.accumulate || image > 0);
    }
  }
}

bool FilterGradient(const KernelCall& call) {
  const Images images(call, 3);
  for (int64_t input = 0; input < call.extent[1]; input += kWinogradChannels) {
    for (int64_t output = 0; output < call.extent[2]; output += kWinogradChannels) {
      const Range inputs = ChannelsAt(input, call.extent[1]);
      const Range outputs = ChannelsAt(output, call.extent[2]);
      if (!TryFilterGradient(call, images, inputs, outputs)) {
        FilterGradientDirectly(call, images, inputs, outputs);
      }
    }
  }
  return true;
}

WinogradKernels Find() { return {PrepareFilters, Outputs, FilterGradient}; }

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

WinogradKernels FindWinograd(const InstructionSet& set) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)]();
}

}  // namespace pullback::internal
#endif
