// Operators that read an image between its pixels. They have derivatives by the places too.
#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

// The pixels that points read, as [batch, tap, point], with their weights.
struct Taps {
  // For one more axis of the image, of `size`.
  Taps Then(const Taps& inner, const Dim& size) const {
    const Shape shape = Replaced(pixels.shape(), 1, {pixels.dim(1) * inner.pixels.dim(1)});
    const auto each = [](Value x) { return Unsqueeze(x, 2); };
    const auto with_each = [](Value x) { return Unsqueeze(x, 1); };
    const Value stride = DimValue(*pixels.builder(), size, kInt64);
    return {Reshape(each(pixels) * stride + with_each(inner.pixels), shape),
            Reshape(each(weights) * with_each(inner.weights), shape),
            Reshape(each(outside) | with_each(inner.outside), shape)};
  }

  // From the pixels' values, as [batch, tap, point, channel], their terms in the sum.
  Value Weighted(Value values) const {
    return Where(Unsqueeze(outside, -1), 0, values * Unsqueeze(weights, -1));
  }

  Value pixels;
  Value weights;
  Value outside;
};

Value SizeLike(Value like, const Dim& size) {
  return DimValue(*like.builder(), size, like.dtype());
}

Value AsPixel(Value whole, const Dim& size) {
  return Clip(Cast(whole, kInt64), 0, DimValue(*whole.builder(), size - 1, kInt64));
}

// [batch, pixel, channel].
Value AsRows(Value image) { return MoveAxis(Flatten(image, 2), 1, 2); }

// The pixels on both sides of each place, with their distances.
std::pair<Value, Value> Neighbours(Value places, int64_t reach) {
  const Value offsets =
      AlongAxis(Iota(*places.builder(), 2 * reach, places.dtype()) + (1 - reach), 1, 3);
  const Value fractions = places - Floor(places);
  // Abs would lose the slope at a pixel's centre, where an identity grid lies.
  return {Floor(places) + offsets, Where(offsets > 0, offsets - fractions, fractions - offsets)};
}

Taps AmidZeros(Value pixels, Value weights, const Dim& size) {
  return {AsPixel(pixels, size), weights, (pixels < 0) | (pixels >= SizeLike(pixels, size))};
}

class GridSampler {
 public:
  explicit GridSampler(OnnxCall n)
      : mode_(n.String("mode", "linear")),
        padding_(n.String("padding_mode", "zeros")),
        align_corners_(n.Flag("align_corners")) {
    if (mode_.starts_with("bi")) mode_.erase(0, 2);
    Require(mode_ == "nearest" || mode_ == "linear" || mode_ == "cubic", "the mode \"", mode_,
            "\" is unknown");
    Require(padding_ == "zeros" || padding_ == "border" || padding_ == "reflection",
            "the padding mode \"", padding_, "\" is unknown");
  }

  // The grid has its coordinates in the opposite order to the image's axes.
  Value Sample(Value image, Value grid) const {
    const int64_t spatial = image.rank() - 2;
    Require(spatial > 0 && grid.rank() == image.rank() &&
                (grid.dim(-1) == spatial || !grid.dim(-1).is_known()),
            "the grid ", grid.shape(), " does not fit ", image.shape());
    const Shape points(grid.shape().begin() + 1, grid.shape().end() - 1);
    grid = Reshape(grid, {image.dim(0), 1, ElementCount(points), spatial});
    Taps taps = Along(Select(grid, -1, -1), image.dim(2));
    for (int64_t axis = 1; axis < spatial; ++axis) {
      const Dim size = image.dim(axis + 2);
      taps = taps.Then(Along(Select(grid, -1, -1 - axis), size), size);
    }
    const Value values = CastIfNeeded(GatherEach(AsRows(image), taps.pixels, 1), grid.dtype());
    const Value sampled = CastIfNeeded(Sum(taps.Weighted(values), {{1}}), image.dtype());
    return Reshape(MoveAxis(sampled, 2, 1), Joined({image.dim(0), image.dim(1)}, points));
  }

 private:
  Taps Along(Value coordinates, const Dim& size) const {
    const Value length = SizeLike(coordinates, size);
    const Value place = align_corners_ ? (coordinates + 1) / 2 * (length - 1)
                                       : ((coordinates + 1) * length - 1) / 2;
    Value pixels = RoundEven(place);
    Value weights = OnesLike(place);
    if (mode_ != "nearest") {
      const auto [nearby, distances] = Neighbours(place, mode_ == "cubic" ? 2 : 1);
      pixels = nearby;
      weights = mode_ == "cubic" ? CubicKernel(distances, -0.75) : 1 - distances;
    }
    if (padding_ == "reflection") pixels = Reflected(pixels, length);
    return AmidZeros(padding_ == "zeros" ? pixels : Clip(pixels, 0, length - 1), weights, size);
  }

  // The mirrors stand at the outer pixels' centres, or at their edges.
  Value Reflected(Value pixels, Value length) const {
    const double margin = align_corners_ ? 0 : 0.5;
    const Value span = Maximum(length - 1 + 2 * margin, 1);
    return span - Abs(Mod(pixels + margin, 2 * span) - span) - margin;
  }

  std::string mode_;
  std::string padding_;
  bool align_corners_;
};

Value ImportAffineGrid(OnnxCall n) {
  const Value theta = n[0];
  const Shape size = n.Dims(1);
  const int64_t spatial = std::ssize(size) - 2;
  Require(spatial > 0 && theta.rank() == 3, "the matrices ", theta.shape(), " do not fit ", size);
  const Shape points(size.begin() + 2, size.end());
  Values coordinates = {Full(n.builder, {theta.dtype(), points}, 1)};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Value i = Iota(n.builder, points[axis], theta.dtype());
    const Value length = SizeLike(theta, points[axis]);
    const Value line =
        (2 * i + 1 - length) / (n.Flag("align_corners") ? Maximum(length - 1, 1) : length);
    coordinates.insert(coordinates.begin(), Broadcast(AlongAxis(line, axis, spatial), points));
  }
  const Value identity = Reshape(Stack(coordinates, -1), {1, ElementCount(points), spatial + 1});
  return Reshape(MatMul(identity, theta, {.transpose_b = true}),
                 Joined(Joined({theta.dim(0)}, points), {spatial}));
}

// The offsets are [batch, group × window... × axis, position...]. Each group of channels that has
// its own is sampled as one more image of the batch.
Value ImportDeformConv(OnnxCall n) {
  const Value x = n[0];
  const int64_t spatial = x.rank() - 2;
  Require(spatial > 0 && n[1].rank() == x.rank() && n[2].rank() == x.rank(),
          "the filters and offsets do not fit ", x.shape());
  const Ints strides = n.List("strides", Ints(spatial, 1));
  const Ints dilations = n.List("dilations", Ints(spatial, 1));
  const Ints pads = n.List("pads", Ints(2 * spatial, 0));
  Require(std::ssize(strides) == spatial && std::ssize(dilations) == spatial &&
              std::ssize(pads) == 2 * spatial,
          "the strides, dilations and pads do not fit ", x.shape());
  const Shape positions(n[2].shape().begin() + 2, n[2].shape().end());
  const Shape points = Joined({n[1].shape().begin() + 2, n[1].shape().end()}, positions);
  const Dim images = x.dim(0) * n.Int("offset_group", 1);
  const Shape flat = {images, 1, ElementCount(points)};
  const Value offsets =
      Reshape(n[2], {images, SizeOfAxes(points, 0, spatial), spatial, ElementCount(positions)});
  Taps taps;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const auto steps = [&](int64_t along, int64_t step) {
      return AlongAxis(Iota(n.builder, points[along], x.dtype()) * step, along, 2 * spatial);
    };
    const Value usual =
        steps(axis, dilations[axis]) + steps(spatial + axis, strides[axis]) - pads[axis];
    const auto [pixels, distances] =
        Neighbours(Reshape(Select(offsets, 2, axis), flat) +
                       Reshape(Broadcast(usual, points), {1, 1, flat[2]}),
                   1);
    const Taps along = AmidZeros(pixels, 1 - distances, x.dim(axis + 2));
    taps = axis == 0 ? along : taps.Then(along, x.dim(axis + 2));
  }
  if (n.Has(4)) taps.weights *= Reshape(n[4], flat);
  const Value rows = AsRows(Reshape(
      x, {images, x.dim(1) / n.Int("offset_group", 1), SizeOfAxes(x.shape(), 2, x.rank())}));
  const Value patches = MoveAxis(Sum(taps.Weighted(GatherEach(rows, taps.pixels, 1)), {{1}}), 2, 1);
  const Dim groups = n.Int("group", 1);
  const Dim terms = SizeOfAxes(n[1].shape(), 1, x.rank());
  const Value y =
      Reshape(MatMul(Reshape(n[1], {groups, n[1].dim(0) / groups, terms}),
                     Reshape(patches, {x.dim(0), groups, terms, ElementCount(positions)})),
              Joined({x.dim(0), n[1].dim(0)}, positions));
  return n.Has(3) ? y + AlongAxis(n[3], 1, y.rank()) : y;
}

// Each step of a loop takes one more sample in every bin of every region.
class RoiAligner {
 public:
  explicit RoiAligner(OnnxCall n)
      : n_(n), image_(n[0]), mode_(n.String("mode", "avg")), ratio_(n.Int("sampling_ratio", 0)) {
    Require(image_.rank() == 4, "needs images of rank 4, not ", image_.shape());
    Require(mode_ == "avg" || mode_ == "max", "the mode \"", mode_, "\" is unknown");
    const std::string coordinates = n.String("coordinate_transformation_mode",
                                             n.opset < 16 ? "output_half_pixel" : "half_pixel");
    const bool shifts = coordinates == "half_pixel";
    Require(shifts || coordinates == "output_half_pixel", "the coordinate transformation \"",
            coordinates, "\" is unknown");
    const Value corners =
        Reshape(n[1], {n[1].dim(0), 1, 1, 4}) * n.Float("spatial_scale", 1) - (shifts ? 0.5 : 0);
    const auto side = [&](int64_t column, int64_t bins) {
      const Value start = Select(corners, -1, column);
      const Value length = Select(corners, -1, column + 2) - start;
      const Value bin = (shifts ? length : Maximum(length, 1)) / bins;
      return Side{
          bins, start, bin,
          ratio_ > 0 ? Full(n.builder, TypeOf(bin), static_cast<double>(ratio_)) : Relu(Ceil(bin))};
    };
    rows_ = side(1, n.Int("output_height", 1));
    columns_ = side(0, n.Int("output_width", 1));
  }

  Value Run() const {
    const Dim regions = n_[1].dim(0);
    const Dim channels = image_.dim(1);
    const Value pixels = AsRows(image_);
    const Value table = Reshape(pixels, {pixels.dim(0) * pixels.dim(1), channels});
    const Value first_pixels =
        AlongAxis(CheckedIndices(n_[2], image_.dim(0), "a batch index"), 0, 3) *
        DimValue(n_.builder, pixels.dim(1), kInt64);
    const Value samples = rows_.samples * columns_.samples;
    const auto add_sample = [&](Value step, Value so_far) {
      const Value sample = Cast(step, image_.dtype());
      const Taps taps = TapsOf(sample);
      const Value terms = taps.Weighted(Gather(table, first_pixels + taps.pixels));
      // ONNX takes the largest of the weighted corners, and not of their sums.
      const Value next =
          mode_ == "avg" ? so_far + Sum(terms, {{1}})
                         : Where(step == 0, Max(terms, {{1}}), Maximum(so_far, Max(terms, {{1}})));
      return Where(sample < samples, next, so_far);
    };
    const Value zeros =
        Full(n_.builder, {image_.dtype(), {regions, rows_.bins * columns_.bins, channels}}, 0);
    Value pooled = Repeated(add_sample, zeros, samples);
    if (mode_ == "avg") pooled /= Maximum(samples, 1);
    return Reshape(MoveAxis(pooled, 2, 1), {regions, channels, rows_.bins, columns_.bins});
  }

 private:
  // The values are [region, 1, 1].
  struct Side {
    Dim bins;
    Value start;
    Value bin;
    Value samples;
  };

  Value Repeated(absl::FunctionRef<Value(Value, Value)> step, Value first, Value counts) const {
    if (ratio_ > 0) {
      return Scan({first}, {Iota(n_.builder, Dim(ratio_) * ratio_)},
                  [&](const Values& carries, const Values& rows) {
                    return ScanResult{{step(rows[0], carries[0])}};
                  })
          .carries[0];
    }
    constexpr int64_t kMostSamples = 1 << 20;
    const Value most = Cast(Max(counts), kInt64);
    const Value steps = Check(most, most <= kMostSamples, "a region is far too large");
    return While(
        {Resolve(n_.builder, 0, kInt64), first}, [&](const Values& now) { return now[0] < steps; },
        [&](const Values& now) { return Values{now[0] + 1, step(now[0], now[1])}; })[1];
  }

  Taps TapsOf(Value sample) const {
    const Value across = Maximum(columns_.samples, 1);
    const Value row = Floor(sample / across);
    const Value bins = AlongAxis(Iota(n_.builder, rows_.bins * columns_.bins), 2, 3);
    const Value width = DimValue(n_.builder, columns_.bins, kInt64);
    return Along(rows_, bins / width, row, image_.dim(2))
        .Then(Along(columns_, Mod(bins, width), sample - row * across, image_.dim(3)),
              image_.dim(3));
  }

  // Within one pixel of the image, a place takes the border's value.
  Taps Along(const Side& side, Value bins, Value sample, const Dim& size) const {
    const Value place = side.start + Cast(bins, image_.dtype()) * side.bin +
                        (sample + 0.5) * side.bin / Maximum(side.samples, 1);
    const Value length = SizeLike(place, size);
    const Value inner = Clip(place, 0, length - 1);
    const Value low = Floor(inner);
    const Value pixels = AsPixel(Concat({low, low + 1}, 1), size);
    return {pixels, Concat({1 - (inner - low), inner - low}, 1),
            Broadcast((place < -1) | (place > length), pixels.shape())};
  }

  OnnxCall n_;
  Value image_;
  std::string mode_;
  int64_t ratio_;
  Side rows_;
  Side columns_;
};

}  // namespace

OnnxOperators SamplingOperators() {
  return {{"GridSample", [](OnnxCall n) { return GridSampler(n).Sample(n[0], n[1]); }},
          {"DeformConv", ImportDeformConv},
          {"AffineGrid", ImportAffineGrid},
          {"RoiAlign", [](OnnxCall n) { return RoiAligner(n).Run(); }}};
}

}  // namespace pullback::internal
