// Convolution and pooling. ONNX has the channels second, and moving them last is only a view.
#include "ops/nn/sliding.h"

#include <limits>

#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

Value ChannelsLast(Value x) { return MoveAxis(x, 1, -1); }
Value ChannelsSecond(Value x) { return MoveAxis(x, -1, 1); }

struct Geometry {
  Geometry(OnnxCall n, const Shape& window) : Geometry(n, window, SpatialRank(n[0])) {}
  Geometry(OnnxCall n, const Shape& window, size_t spatial)
      : spatial(spatial),
        stride(n.List("strides", Ints(spatial, 1))),
        dilation(n.List("dilations", Ints(spatial, 1))),
        mode(n.String("auto_pad", "NOTSET")) {
    const Ints pads = n.List("pads", Ints(2 * spatial, 0));
    Require(window.size() == spatial && stride.size() == spatial && dilation.size() == spatial &&
                pads.size() == 2 * spatial,
            "the window, strides, dilations and pads do not fit ", n[0].shape());
    for (size_t i = 0; i < spatial; ++i) {
      slides.push_back({window[i], {stride[i], dilation[i]}, pads[i], pads[spatial + i]});
    }
  }

  void SplitPadding(size_t axis, const Dim& total, bool more_after) {
    slides[axis].before = more_after ? total / 2 : total - total / 2;
    slides[axis].after = total - slides[axis].before;
  }

  // For the operators whose result is smaller than x.
  void PadAutomatically(Value x) {
    for (size_t i = 0; mode.starts_with("SAME") && i < spatial; ++i) {
      const Dim& size = x.shape()[i + 2];
      SplitPadding(
          i,
          MaxDim(((size + stride[i] - 1) / stride[i] - 1) * stride[i] + slides[i].span() - size, 0),
          mode == "SAME_UPPER");
    }
  }

  size_t spatial;
  Ints stride;
  Ints dilation;
  std::string mode;
  std::vector<Slide> slides;
};

Shape WindowOf(Value weights) {
  return {weights.shape().begin() + std::min(weights.rank(), 2), weights.shape().end()};
}

Value WithBias(OnnxCall n, Value y) { return ChannelsSecond(n.Has(2) ? y + n[2] : y); }

Value ImportConv(OnnxCall n) {
  Geometry g(n, WindowOf(n[1]));
  g.PadAutomatically(n[0]);
  Value x = ChannelsLast(n[0]);
  ConvOptions options = {.stride = g.stride, .dilation = g.dilation, .groups = n.Int("group", 1)};
  if (std::ranges::all_of(
          g.slides, [](const Slide& slide) { return IsKnown({slide.before, slide.after}); })) {
    for (const Slide& slide : g.slides) {
      options.padding.before.push_back(slide.before.size());
      options.padding.after.push_back(slide.after.size());
    }
  } else {
    x = PadSpatial(x, g.slides, 0);
  }
  return WithBias(n, Conv(x, MoveAxis(ChannelsLast(n[1]), 0, -1), options));
}

Value ImportConvTranspose(OnnxCall n) {
  Geometry g(n, WindowOf(n[1]));
  const Ints extra = n.List("output_padding", Ints(g.spatial, 0));
  const Ints wanted = n.List("output_shape");
  Value y = ConvTranspose(ChannelsLast(n[0]), MoveAxis(MoveAxis(n[1], 0, -1), 0, -1),
                          {.stride = g.stride, .dilation = g.dilation, .groups = n.Int("group", 1)},
                          extra);
  for (size_t i = 0; i < g.spatial; ++i) {
    const auto axis = static_cast<int64_t>(i) + 1;
    if (wanted.size() >= g.spatial || g.mode.starts_with("SAME")) {
      const Dim size = wanted.empty() ? n[0].dim(axis + 1) * g.stride[i]
                                      : Dim(wanted[wanted.size() - g.spatial + i]);
      const Shape none(y.rank(), 0);
      y = Pad(y, none, Replaced(none, axis, {MaxDim(size - y.dim(axis), 0)}));
      g.SplitPadding(i, y.dim(axis) - size, g.mode == "SAME_UPPER");
    }
    y = Narrow(y, axis, g.slides[i].before, y.dim(axis) - g.slides[i].before - g.slides[i].after);
  }
  return WithBias(n, y);
}

// The columns are [batch, channel × window..., position...], and are added up one axis at a time.
Value ImportCol2Im(OnnxCall n) {
  const Shape image = n.Dims(1);
  const Shape window = n.Dims(2);
  const Geometry g(n, window, image.size());
  Require(n[0].rank() == 3, "needs columns of rank 3, not ", n[0].shape());
  Shape padded;
  Shape positions;
  for (size_t i = 0; i < g.spatial; ++i) {
    const Slide& slide = g.slides[i];
    padded.push_back(slide.before + image[i] + slide.after);
    positions.push_back((padded[i] - slide.span()) / g.stride[i] + 1);
  }
  const Dim channels = n[0].dim(1) / ElementCount(window);
  Value x = Reshape(n[0], Joined(Joined({n[0].dim(0), channels}, window), positions));
  for (size_t i = 0; i < g.spatial; ++i) {
    const auto axis = static_cast<int64_t>(i) + 2;
    x = OverlapAdd(MoveAxis(x, std::ssize(image) + 2, axis), axis, padded[i], g.slides[i].options);
    x = Narrow(x, axis, g.slides[i].before, image[i]);
  }
  return x;
}

// The windows of a pooling operator, over arrays whose channels are last.
class Pooling {
 public:
  explicit Pooling(OnnxCall n)
      : window_(n.List("kernel_shape")), g_(n, Shape(window_.begin(), window_.end())) {
    g_.PadAutomatically(n[0]);
    overhang_ = g_.slides;
    const bool ceil = n.Flag("ceil_mode");
    for (size_t i = 0; i < g_.spatial; ++i) {
      const Slide& slide = g_.slides[i];
      const int64_t step = g_.stride[i];
      const Dim covered = slide.before + n[0].shape()[i + 2];
      // Rounding up adds a window, unless that would start beyond the input.
      const Dim last =
          MinDim((covered + slide.after - slide.span() + step - 1) / step, (covered - 1) / step);
      overhang_[i].before = 0;
      overhang_[i].after = ceil ? MaxDim(last * step + slide.span() - covered - slide.after, 0) : 0;
    }
  }

  // `outside` is for what a window covers beyond the padding.
  Value Padded(Value x, double padding, double outside) const {
    return PadSpatial(PadSpatial(x, g_.slides, padding), overhang_, outside);
  }

  PoolOptions options() const {
    return {.window = window_, .stride = g_.stride, .dilation = g_.dilation};
  }
  Value Average(Value x, double padding = 0) const {
    return AveragePool(Padded(x, padding, 0), options());
  }
  double taps() const {
    return static_cast<double>(ElementCount(Extents(window_.begin(), window_.end())));
  }

  // With each window's elements in a new last axis.
  Value Patches(Value x, double fill) const {
    x = Padded(x, fill, fill);
    for (int64_t axis = 1; const Slide& slide : g_.slides) {
      x = MoveAxis(Windows(x, axis, slide.window, slide.options), axis + 1, -1);
      ++axis;
    }
    return Flatten(x, std::ssize(window_) + 2);
  }

 private:
  Ints window_;
  Geometry g_;
  std::vector<Slide> overhang_;
};

Values ImportMaxPool(OnnxCall n) {
  constexpr double kLowest = -std::numeric_limits<double>::infinity();
  const Pooling pooling(n);
  const Value x = ChannelsLast(IsFloat(n[0].dtype()) ? n[0] : Cast(n[0], kFloat64));
  const Value largest =
      CastIfNeeded(ChannelsSecond(MaxPool(pooling.Padded(x, kLowest, kLowest), pooling.options())),
                   n[0].dtype());
  const bool column_major = n.Flag("storage_order");
  if (n.output_count < 2) return {largest};

  Ints order = AxesFrom(0, x.rank());
  if (column_major) std::reverse(order.begin() + 2, order.end());
  const Value positions = Transpose(
      Reshape(Iota(n.builder, ElementCount(x.shape())), Transpose(n[0], order).shape()), order);
  const Value chosen = GatherAlong(pooling.Patches(ChannelsLast(positions), 0),
                                   ArgMax(pooling.Patches(x, kLowest), {{-1}, true}), -1);
  return {largest, ChannelsSecond(Squeeze(chosen, -1))};
}

Value ImportAveragePool(OnnxCall n) {
  const Pooling pooling(n);
  const Value x = ChannelsLast(n[0]);
  const Value ones =
      Full(n.builder, {x.dtype(), Replaced(Replaced(x.shape(), 0, {1}), x.rank() - 1, {1})}, 1);
  return ChannelsSecond(pooling.Average(x) /
                        pooling.Average(ones, n.Flag("count_include_pad") ? 1 : 0));
}

Value ImportLpPool(OnnxCall n) {
  const Pooling pooling(n);
  const double p = n.Float("p", 2);
  return ChannelsSecond(
      Pow(pooling.Average(Pow(Abs(ChannelsLast(n[0])), p)) * pooling.taps(), 1 / p));
}

Value Globally(Value x, Value (*pool)(Operand)) {
  return Reshape(pool(ChannelsLast(x)), Joined({x.dim(0), x.dim(1)}, Shape(x.rank() - 2, 1)));
}

}  // namespace

OnnxOperators SlidingOperators() {
  return {{"Conv", ImportConv},
          {"ConvTranspose", ImportConvTranspose},
          {"Col2Im", ImportCol2Im},
          {"MaxPool", ImportMaxPool},
          {"AveragePool", ImportAveragePool},
          {"LpPool", ImportLpPool},
          {"GlobalMaxPool", [](OnnxCall n) { return Globally(n[0], GlobalMaxPool); }},
          {"GlobalAveragePool", [](OnnxCall n) { return Globally(n[0], GlobalAveragePool); }}};
}

}  // namespace pullback::internal
