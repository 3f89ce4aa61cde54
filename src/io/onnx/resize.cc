// Resize, one axis at a time. Places and weights are nodes of the graph, so sizes may be named.
#include <cmath>

#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

struct AxisChange {
  int64_t axis;
  Dim size;
  std::optional<RealDim> scale;  // If it is given, and not just the ratio of the sizes.
  double crop_start = 0;
  double crop_end = 1;
};

// Runtimes multiply in float32.
Dim ScaledSize(const Dim& size, const RealDim& scale) {
  const double number = scale.AsNumber().value_or(1);
  Require(number > 0 && number < 1e9, "a scale cannot be ", number);
  return (RealDim(size).Single() * scale).Single().Floor();
}

RealDim RatioOf(const Dim& to, const Dim& from) { return RealDim(to) / RealDim(MaxDim(from, 1)); }

void KeepAspectRatio(Value x, bool not_larger, std::vector<AxisChange>& changes) {
  std::optional<RealDim> scale;
  for (const AxisChange& change : changes) {
    const RealDim ratio = RatioOf(change.size, x.dim(change.axis));
    scale = not_larger ? ratio.Min(scale.value_or(ratio)) : ratio.Max(scale.value_or(ratio));
  }
  if (!scale) return;
  for (AxisChange& change : changes) {
    change.scale = scale;
    change.size = (*scale * RealDim(x.dim(change.axis)) + RealDim(0.5)).Floor();
  }
}

std::vector<AxisChange> ChangesOf(OnnxCall n, bool crops) {
  const Ints axes = n.List("axes", AxesFrom(0, n[0].rank()));
  const size_t scales_input = n.opset >= 11 ? 2 : 1;
  std::vector<RealDim> scales;
  if (n.Has(scales_input)) scales = n.context.Known(n[scales_input]).ToReals();
  for (const double scale : n.Floats("scales")) scales.emplace_back(scale);
  const Shape sizes = n.Has(3) ? n.Dims(3) : Shape();
  const std::vector<double> crop = crops ? n.Numbers(1) : std::vector<double>();
  Require(scales.size() + sizes.size() == axes.size() && (scales.empty() || sizes.empty()) &&
              (!crops || crop.size() == 2 * axes.size()),
          "needs a scale or a size for each axis");
  std::vector<AxisChange> changes;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisChange& change = changes.emplace_back(AxisChange{NormalizeAxis(axes[i], n[0].shape())});
    if (crops) {
      std::tie(change.crop_start, change.crop_end) = std::pair(crop[i], crop[axes.size() + i]);
    }
    if (sizes.empty()) change.scale = scales[i];
    change.size = sizes.empty() ? ScaledSize(n[0].dim(axes[i]), scales[i]) : sizes[i];
  }
  const std::string policy = n.String("keep_aspect_ratio_policy", "stretch");
  if (policy != "stretch" && !sizes.empty()) KeepAspectRatio(n[0], policy == "not_larger", changes);
  return changes;
}

class Resizer {
 public:
  explicit Resizer(OnnxCall n)
      : n_(n),
        mode_(n.String("mode", "nearest")),
        coordinates_(n.String("coordinate_transformation_mode",
                              n.opset >= 11 ? "half_pixel" : "asymmetric")),
        rounding_(n.String("nearest_mode", n.opset >= 11 ? "round_prefer_floor" : "floor")),
        cubic_(n.Float("cubic_coeff_a", -0.75)),
        outside_(n.Float("extrapolation_value", 0)),
        exclude_outside_(n.Flag("exclude_outside")),
        antialias_(n.Flag("antialias")) {}

  Value Run() const {
    const bool crops = coordinates_ == "tf_crop_and_resize";
    Value x = n_[0];
    const std::vector<AxisChange> changes = ChangesOf(n_, crops);
    const auto keeps_size = [&](const AxisChange& change) {
      return !crops && change.size == n_[0].dim(change.axis);
    };
    // Runtimes copy an array whose shape stays, whatever the scales.
    if (std::ranges::all_of(changes, keeps_size)) return x;
    for (const AxisChange& change : changes) {
      if (keeps_size(change) && (!change.scale || change.scale->AsNumber() == 1)) continue;
      const Value last = Size(x.dim(change.axis) - 1);
      const Value places = Places(change, last + 1);
      x = mode_ == "nearest" ? Gather(x, Index(Rounded(places), last), change.axis)
                             : Interpolated(x, change, places, last);
      if (crops) {
        x = Where(AlongAxis((places < 0) | (places > last), change.axis, x.rank()), outside_, x);
      }
    }
    return x;
  }

 private:
  Value Size(const Dim& dim) const { return DimValue(n_.builder, dim, kFloat64); }
  // One that depends on sizes goes through a fixed-point number, which holds a float32 whole.
  Value Scale(const RealDim& scale) const {
    constexpr double kUnit = 0x1p40;
    const std::optional<double> number = scale.AsNumber();
    return number ? Resolve(n_.builder, *number, kFloat64)
                  : Size((scale * RealDim(kUnit)).Floor()) / kUnit;
  }
  static Value Index(Value whole, Value last) { return Cast(Clip(whole, 0, last), kInt64); }

  // Runtimes find the nearest element in float32, in which 3 times a scale of 1/3 is whole.
  Value Unscaled(Value places, Value from, Value to) const {
    if (mode_ != "nearest") return places * from / to;
    const auto rounded = [](Value x) { return Cast(Cast(x, kFloat32), kFloat64); };
    return rounded(places / rounded(to / from));
  }

  // Where each new element lies among the old ones. Corners meet those of the result, whose size is
  // whole even where the scale's product is not.
  Value Places(const AxisChange& change, Value from) const {
    const Value i = Iota(n_.builder, change.size, kFloat64);
    const Value size = Size(change.size);
    const Value to = change.scale ? from * Scale(*change.scale) : size;
    const Value centred = Unscaled(i + 0.5, from, to) - 0.5;
    if (coordinates_ == "half_pixel") return centred;
    if (coordinates_ == "half_pixel_symmetric") return centred + from / 2 * (1 - size / to);
    if (coordinates_ == "pytorch_half_pixel") return Where(size > 1, centred, 0);
    if (coordinates_ == "tf_half_pixel_for_nn") return centred + 0.5;
    if (coordinates_ == "asymmetric") return Unscaled(i, from, to);
    if (coordinates_ == "align_corners") return Where(size > 1, i * (from - 1) / (size - 1), 0);
    Require(coordinates_ == "tf_crop_and_resize", "the coordinate transformation \"", coordinates_,
            "\" is unknown");
    const Value fraction = Where(size > 1, i / (size - 1), 0.5);
    return (change.crop_start + fraction * (change.crop_end - change.crop_start)) * (from - 1);
  }

  Value Rounded(Value places) const {
    if (rounding_ == "floor") return Floor(places);
    if (rounding_ == "ceil") return Ceil(places);
    constexpr double kHalf = 0.5 + 1e-6;  // A tie that float32 has just missed is still a tie.
    return rounding_ == "round_prefer_ceil" ? Floor(places + kHalf) : Ceil(places - kHalf);
  }

  Value Kernel(Value d) const {
    if (mode_ == "linear") return Relu(1 - d);
    return CubicKernel(d, cubic_);
  }

  Value Interpolated(Value x, const AxisChange& change, Value places, Value last) const {
    Require(mode_ == "linear" || mode_ == "cubic", "the mode \"", mode_, "\" is unknown");
    RealDim narrowing(1.0);
    if (antialias_) {
      const RealDim scale = change.scale.value_or(RatioOf(change.size, x.dim(change.axis)));
      narrowing = scale.Max(RealDim(1e-9)).Min(narrowing);
    }
    const Dim reach = (RealDim(mode_ == "cubic" ? 2.0 : 1.0) / narrowing).Ceil();
    const Value taps = Unsqueeze(Iota(n_.builder, 2 * reach, kFloat64) + Size(1 - reach), 1) +
                       Unsqueeze(Floor(places), 0);
    Value weights = Kernel(Abs(taps - Unsqueeze(places, 0)) * Scale(narrowing));
    if (exclude_outside_) weights = Where((taps < 0) | (taps > last), 0, weights);
    weights = Cast(weights / Sum(weights, {{0}, true}), x.dtype());
    const Value spread =
        Reshape(weights, Replaced(Shape(x.rank(), 1), change.axis, weights.shape()));
    return Sum(MulOrZero(Gather(x, Index(taps, last), change.axis), spread), {{change.axis}});
  }

  OnnxCall n_;
  std::string mode_;
  std::string coordinates_;
  std::string rounding_;
  double cubic_;
  double outside_;
  bool exclude_outside_;
  bool antialias_;
};

Value ImportResize(OnnxCall n) {
  Require(IsFloat(n[0].dtype()) || n.String("mode", "nearest") == "nearest",
          "only floats can be interpolated");
  return Resizer(n).Run();
}

}  // namespace

OnnxOperators ResizeOperators() { return {{"Resize", ImportResize}, {"Upsample", ImportResize}}; }

}  // namespace pullback::internal
